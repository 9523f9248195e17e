#include "process.hpp"

#include "error.hpp"

#include <ucp/api/ucp.h>
#include <ucs/config/global_opts.h>
#include <ucs/debug/debug.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

namespace dlf::ucx {
namespace {

constinit std::atomic<int> users = 0;
constinit std::atomic<bool> forked_in_use = false;
constinit std::mutex headroom_mutex;

// Options are read by name, because the layout of ucs_global_opts differs between versions of UCX.
bool option_is(const char *name, std::string_view value) noexcept {
  std::array<char, 128> actual{};
  return ucs_global_opts_get_value(name, actual.data(), actual.size()) == UCS_OK && actual.data() == value;
}

// By now libucs has been loaded. It has installed a handler for SIGHUP, and in most builds for the signals of a crash,
// which Julia and Go need for themselves. It would also print warnings on stdout. This undoes both, except for what the
// user has asked for in the environment.
[[gnu::constructor]] void undo_side_effects_of_loading() {
  if (!std::getenv("UCX_LOG_LEVEL") && !logs())
    ucs_global_opts_set_value("LOG_LEVEL", "fatal");
  if (!std::getenv("UCX_DEBUG_SIGNO") && option_is("DEBUG_SIGNO", "HUP"))
    ucs_debug_disable_signal(SIGHUP);
  if (!std::getenv("UCX_HANDLE_ERRORS") && !option_is("HANDLE_ERRORS", "none"))
    for (const int crash : {SIGILL, SIGSEGV, SIGBUS, SIGFPE})
      ucs_debug_disable_signal(crash);
  pthread_atfork(nullptr, nullptr, [] { forked_in_use = users > 0; });
}

size_t count_paths(const char *pattern) {
  glob_t found{};
  const size_t count = glob(pattern, GLOB_NOSORT, nullptr, &found) == 0 ? found.gl_pathc : 0;
  globfree(&found);
  return count;
}

void require_descriptors(size_t count) {
  std::vector<int> opened;
  opened.reserve(count);
  while (opened.size() < count) {
    const int descriptor = opened.empty() ? eventfd(0, EFD_CLOEXEC) : fcntl(opened[0], F_DUPFD_CLOEXEC, 0);
    if (descriptor < 0)
      break;
    opened.push_back(descriptor);
  }
  const int failure = errno;
  for (const int descriptor : opened)
    close(descriptor);
  if (opened.size() < count)
    fail_with_errno(DLF_ERROR_UNAVAILABLE, failure,
                    text("a new connection needs ", count, " free file descriptors, but there are ", opened.size(),
                         "; close some, or raise `ulimit -n`"));
}

// The pages are never touched, so this tests the limits on address space and on committed memory, at no cost.
void require_memory(size_t mebibytes) {
  void *const mapped = mmap(nullptr, mebibytes << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED)
    throw Error(DLF_ERROR_OUT_OF_MEMORY,
                text("a new connection needs ", mebibytes, " MiB of free memory; free some, or raise `ulimit -v`"),
                ENOMEM);
  munmap(mapped, mebibytes << 20);
}

size_t default_stack_mebibytes() {
  pthread_attr_t defaults;
  size_t bytes = 0;
  pthread_attr_init(&defaults);
  pthread_attr_getstacksize(&defaults, &bytes);
  pthread_attr_destroy(&defaults);
  return bytes >> 20;
}

} // namespace

bool logs() {
  const char *value = secure_getenv("DLFERRY_LOG");
  return value && *value && std::string_view(value) != "0";
}

void require_supported_ucx_version() {
  unsigned major = 0, minor = 0, release = 0;
  ucp_get_version(&major, &minor, &release);
  if (std::pair(major, minor) < std::pair(1u, oldest_ucx_minor))
    throw Error(DLF_ERROR_UNAVAILABLE,
                text("dlferry needs UCX 1.", oldest_ucx_minor, " or later, but UCX ", major, ".", minor, ".", release,
                     " was loaded; put a newer one first on the loader's path"));
}

void require_usable_ucx() {
  require_supported_ucx_version();
  if (forked_in_use)
    throw Error(DLF_ERROR_UNAVAILABLE, "this process was forked while a connection was open, and UCX does not survive "
                                       "that; fork before connecting, or start a new program");
}

UcxInUse::UcxInUse() {
  require_usable_ucx();
  users++;
}

UcxInUse::~UcxInUse() { users--; }

// With shared memory alone, UCX 1.22 takes 10 descriptors and 8 MiB for a connection, and a stack for its thread. The
// allowances for each RDMA and network device are estimates. The check for a worker also covers its endpoint, so that a
// client which has been admitted is rarely refused later.
Headroom::Headroom(For what, bool with_tcp) : lock_(headroom_mutex) {
  const size_t descriptors =
      16 + 8 * count_paths("/sys/class/infiniband/*") + (with_tcp ? 4 * count_paths("/sys/class/net/*") : 0);
  constexpr size_t mebibytes = 32;
  require_descriptors(what == For::worker ? 2 * descriptors : descriptors);
  require_memory(what == For::worker ? 2 * mebibytes + default_stack_mebibytes() : mebibytes);
}

SignalsBlocked::SignalsBlocked() {
  sigset_t asynchronous;
  sigfillset(&asynchronous);
  for (const int synchronous : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS})
    sigdelset(&asynchronous, synchronous);
  pthread_sigmask(SIG_BLOCK, &asynchronous, &before_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

} // namespace dlf::ucx
