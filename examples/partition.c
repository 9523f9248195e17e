/* Moves a tensor on 16 SMs of its own while a neighbour keeps all the others busy. It needs a GPU. */
#include "example.h"

#include <dlferry/cuda.h>

enum { SIDE = 1024, COUNT = SIDE * SIDE, EXIT_SKIPPED = 77 };

/* Options for a transpose on the partition's own stream, and so on its SMs. */
static dlf_options transpose_in(dlf_context *partition, const char *name) {
  static const int32_t axes[] = {1, 0};
  dlf_context_info info = {.struct_size = sizeof info};
  uint32_t sms;
  check(dlf_context_get_info(partition, &info));
  check(dlf_cuda_context_get_sms(partition, &sms, NULL));
  printf("%s: %u SMs\n", name, (unsigned)sms);
  return (dlf_options){
      .struct_size = sizeof(dlf_options), .axis_count = 2, .axes = axes, .run_on = partition, .stream = info.stream};
}

/* The argument is how many kernels the neighbour queues. */
int main(int argc, char **argv) {
  const long kernels = argc > 1 ? strtol(argv[1], NULL, 10) : 500;
  dlf_context *gpu = open_gpu();
  if (!gpu)
    return EXIT_SKIPPED;
  /* 0 takes all that are left. The primary context runs on every SM, so the neighbour needs a partition too. */
  dlf_context *cpu = open_context("cpu"), *partitions[2];
  check(dlf_cuda_partition(0, DLF_CUDA_PARTITION_GREEN, 2, (uint32_t[]){16, 0}, partitions));
  const dlf_options ours = transpose_in(partitions[0], "Ours"), theirs = transpose_in(partitions[1], "The neighbour's");

  const int64_t shape[] = {SIDE, SIDE};
  dlf_tensor *tensor = allocate(cpu, "int32", 2, shape);
  for (int32_t i = 0; i < COUNT; i++)
    ((int32_t *)tensor->dl_tensor.data)[i] = i;
  check(dlf_move(&tensor, gpu, NULL));
  dlf_tensor *result = allocate(gpu, "int32", 2, shape), *scratch = allocate(gpu, "float64", 2, shape);

  /* A model would launch its own kernels on theirs.stream. Transfers with an event, which are only queued, stand for
   * them here. */
  dlf_event *busy = NULL;
  for (long i = 0; i == 0 || i < kernels; i++) {
    dlf_event_release(busy);
    check(dlf_copy(scratch, tensor, &theirs, &busy));
  }

  const double start = seconds();
  check(dlf_copy(result, tensor, &ours, NULL));
  const double taken = seconds() - start;
  int32_t finished;
  check(dlf_event_wait(busy, 0, &finished));
  printf("A transpose of 4 MiB took %.0f us, and the neighbour %s\n", 1e6 * taken,
         finished ? "had finished by then" : "was still at work");
  check(dlf_event_wait(busy, -1, NULL));
  dlf_event_release(busy);

  check(dlf_move(&result, cpu, NULL));
  long wrong = 0;
  for (int32_t i = 0; i < COUNT; i++)
    wrong += ((int32_t *)result->dl_tensor.data)[i] != i % SIDE * SIDE + i / SIDE;

  dlf_tensor_release(scratch);
  dlf_tensor_release(result);
  dlf_tensor_release(tensor);
  dlf_context_release(partitions[0]);
  dlf_context_release(partitions[1]);
  dlf_context_release(cpu);
  dlf_context_release(gpu);
  return report(wrong, COUNT);
}
