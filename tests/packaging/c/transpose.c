/* Transposes a tensor on the device that its argument names, or on the CPU, and prints it. */
#include <dlferry/dlferry.h>
#include <stdio.h>
#include <stdlib.h>

static void check(dlf_error *error) {
  if (!error)
    return;
  fprintf(stderr, "%s\n", dlf_error_message(error));
  _Exit(1);
}

int main(int argc, char **argv) {
  int32_t values[2][3] = {{1, 2, 3}, {4, 5, 6}};
  DLTensor view = {values, {kDLCPU, 0}, 2, {kDLInt, 32, 1}, (int64_t[]){2, 3}, NULL, 0};
  dlf_options turn = {.struct_size = sizeof turn, .axis_count = 2, .axes = (int32_t[]){1, 0}};
  dlf_context *cpu = NULL;
  dlf_context *device = NULL;
  dlf_tensor *tensor = NULL;
  check(dlf_context_open("cpu", &cpu));
  check(dlf_context_open(argc > 1 ? argv[1] : "cpu", &device));
  check(dlf_tensor_wrap(&view, 0, NULL, NULL, &tensor));
  check(dlf_move(&tensor, device, NULL));
  check(dlf_move(&tensor, device, &turn));
  check(dlf_move(&tensor, cpu, NULL));

  const int32_t *turned = tensor->dl_tensor.data;
  for (int i = 0; i < 6; ++i)
    printf("%d%c", turned[i], i < 5 ? ' ' : '\n');
  dlf_tensor_release(tensor);
  dlf_context_release(device);
  dlf_context_release(cpu);
  return 0;
}
