/* The other process of a test: peer ROLE PORT [HOST]. The roles are:
 *
 *   echo                             connects, and sends back each tensor until the connection is closed
 *   echo-after-refusals              the same, but connects again whenever the listener lacks the resources
 *   many                             makes connections and keeps them open, also after a refusal, until it is killed
 *   pause-connecting                 echo, but stopped by SIGSTOP while it waits in its connect
 *   pause-offering                   connects, and is stopped while it waits to send the int8 scalar 42
 *   {die,stop}-{sending,receiving}   connects, and is killed or stopped half-way through 16 MiB of uint8
 *   {die,stop}-batch-{sending,receiving}   the same, but those bytes are 4096 tensors */
#include <dlferry/ucx.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void must(dlf_error *error) {
  if (error) {
    fprintf(stderr, "peer: %s\n", dlf_error_message(error));
    exit(1);
  }
}

static void echo(dlf_ucx_connection *connection) {
  dlf_context *cpu;
  must(dlf_context_open("cpu", &cpu));
  dlf_tensor *tensor;
  dlf_error *error;
  while (!(error = dlf_ucx_receive(connection, &tensor, cpu, NULL, -1))) {
    must(dlf_ucx_send(connection, tensor, NULL, -1));
    dlf_tensor_release(tensor);
  }
  if (dlf_error_code(error) != DLF_ERROR_DISCONNECTED || dlf_error_native_code(error) != 0)
    must(error);
  dlf_error_release(error);
  dlf_context_release(cpu);
}

static volatile sig_atomic_t signal_to_raise = SIGSTOP;

static void raise_instead(int caught) {
  (void)caught;
  raise(signal_to_raise);
}

/* The tensors have gaps, so that this process itself touches their elements, and the second half faults. */
static void fail_half_way(dlf_ucx_connection *connection, int sends, int count) {
  int64_t bytes = 16 << 20, extent = bytes / count, stride = 2;
  char *data = mmap(NULL, 2 * bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(data + bytes, bytes, PROT_NONE);
  signal(SIGSEGV, raise_instead);
  static dlf_tensor tensors[4096];
  static const dlf_tensor *batch[4096];
  for (int i = 0; i < count; i++) {
    tensors[i] = (dlf_tensor){.version = {DLPACK_MAJOR_VERSION, 0},
                              .dl_tensor = {data, {kDLCPU, 0}, 1, {kDLUInt, 8, 1}, &extent, &stride, 2 * extent * i}};
    batch[i] = &tensors[i];
  }
  must((sends ? dlf_ucx_send_batch : dlf_ucx_receive_batch_into)(connection, count, batch, NULL, -1, NULL));
}

static void stop_soon(void) {
  signal(SIGALRM, raise_instead);
  ualarm(300000, 0);
}

static void pause_offering(dlf_ucx_connection *connection) {
  int8_t value = 42;
  const dlf_tensor scalar = {.version = {DLPACK_MAJOR_VERSION, 0},
                             .dl_tensor = {&value, {kDLCPU, 0}, 0, {kDLInt, 8, 1}, NULL, NULL, 0}};
  stop_soon();
  must(dlf_ucx_send(connection, &scalar, NULL, -1));
}

static dlf_ucx_connection *connect_to(const char *host, const char *port, int retries) {
  const dlf_ucx_limits limits = {.struct_size = sizeof limits, .silence_ns = -1};
  dlf_ucx_connection *connection;
  dlf_error *error;
  while ((error = dlf_ucx_connect(host, (int32_t)strtol(port, NULL, 10), "secret", &limits, -1, &connection)) &&
         retries && !strstr(dlf_error_message(error), "cannot connect"))
    dlf_error_release(error);
  must(error);
  return connection;
}

int main(int count, char **words) {
  if (count < 3)
    return 2;
  const char *role = words[1], *port = words[2], *host = words[3];
  if (strcmp(role, "many") == 0)
    for (;;)
      connect_to(host, port, 1);
  if (strcmp(role, "pause-connecting") == 0)
    stop_soon();
  dlf_ucx_connection *connection = connect_to(host, port, strcmp(role, "echo-after-refusals") == 0);
  if (strstr(role, "die"))
    signal_to_raise = SIGKILL;
  if (strcmp(role, "pause-offering") == 0)
    pause_offering(connection);
  else if (strstr(role, "-sending") || strstr(role, "-receiving"))
    fail_half_way(connection, strstr(role, "sending") != NULL, strstr(role, "batch") ? 4096 : 1);
  else
    echo(connection);
  dlf_ucx_connection_release(connection);
  return 0;
}
