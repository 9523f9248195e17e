// A program that loads the library, closes it again, and exits while its threads still copy and its tensors still live.
// Its arguments are the library and the mock plugin.
#include <dlferry/plugin.h>

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

#define FUNCTIONS(X)                                                                                                   \
  X(dlf_clone)                                                                                                         \
  X(dlf_context_open) X(dlf_copy) X(dlf_error_message) X(dlf_event_release) X(dlf_plugin_load) X(dlf_tensor_alloc)
#define DECLARE(name) decltype(&::name) name;
struct {
  FUNCTIONS(DECLARE)
} api;

void require(bool holds, const char *otherwise) {
  if (holds)
    return;
  std::fprintf(stderr, "%s\n", otherwise);
  _exit(1);
}

void must(const dlf_error *error) { require(!error, api.dlf_error_message(error)); }

// Large enough to be shared among threads, and staged in chunks.
int64_t count = 1 << 18;
constexpr DLDataType word{kDLUInt, 32, 1};
constexpr std::array names{"cpu", "cuda", "plain"};

std::array<dlf_context *, names.size()> contexts;
std::array<dlf_tensor *, names.size()> kept;
std::array<std::atomic<int>, names.size()> laps;
dlf_event *never_waited_for;
constexpr dlf_options in_background{.struct_size = sizeof(dlf_options), .flags = DLF_BACKGROUND};

void copy_for_ever(size_t which) {
  std::vector<uint32_t> sent, back(count);
  for (uint32_t lap = 0;; laps[which] = ++lap) {
    sent.assign(count, lap);
    dlf_tensor host{.version = {1, 0}, .dl_tensor = {sent.data(), {kDLCPU, 0}, 1, word, &count}}, *there = nullptr;
    must(api.dlf_clone(&there, &host, contexts[which], nullptr, nullptr));
    host.dl_tensor.data = back.data();
    must(api.dlf_copy(&host, there, nullptr, nullptr));
    there->deleter(there);
    require(back == sent, "a copy is wrong");
  }
}

void await_laps() {
  for (const std::atomic<int> &done : laps)
    for (const int before = done; done < before + 2;)
      std::this_thread::yield();
}

// It stands for the exit handler of a driver that starts after the first transfer in the background.
void as_a_driver_stops() {
  dlf_event *done = nullptr;
  static const dlf_error *const volatile refusal = api.dlf_copy(kept[0], kept[0], &in_background, &done);
  require(refusal != nullptr, "a driver stops while transfers may still run in the background");
}

// It is registered before the library is loaded, and so runs after the destructors of all its statics.
void at_the_very_end() {
  await_laps();
  for (dlf_tensor *tensor : kept)
    tensor->deleter(tensor);
}

} // namespace

int main(int argc, char **argv) {
  require(argc == 3 && std::atexit(at_the_very_end) == 0, "usage: unloader LIBRARY PLUGIN");
  void *library = dlopen(argv[1], RTLD_NOW);
  require(library, "the library does not load");
#define FIND(name) api.name = reinterpret_cast<decltype(api.name)>(dlsym(library, #name));
  FUNCTIONS(FIND)

  must(api.dlf_plugin_load(argv[2], nullptr));
  for (size_t i = 0; i < names.size(); i++) {
    must(api.dlf_context_open(names[i], &contexts[i]));
    must(api.dlf_tensor_alloc(contexts[i], &word, 1, &count, &kept[i]));
    std::thread(copy_for_ever, i).detach();
  }
  await_laps();
  require(dlclose(library) == 0, "the library does not close");
  await_laps();

  static dlf_tensor *first = nullptr;
  dlf_event *first_done = nullptr;
  must(api.dlf_clone(&first, kept[0], contexts[0], &in_background, &first_done));
  api.dlf_event_release(first_done);
  require(std::atexit(as_a_driver_stops) == 0, "no handler can be registered");

  // More than can have finished by the exit. All read the same tensor, and the exit must end those that have started.
  static std::array<dlf_tensor *, 90> unfinished;
  for (size_t i = 0; i < unfinished.size(); i++) {
    dlf_event *done = nullptr;
    must(api.dlf_clone(&unfinished[i], kept[0], contexts[i % contexts.size()], &in_background, &done));
    api.dlf_event_release(done);
  }

  // The stand-in runs work only for one who waits, and nobody waits for this stream.
  dlf_tensor *queued = nullptr;
  const dlf_options options{.struct_size = sizeof options, .stream = DLF_STREAM_NONE};
  must(api.dlf_clone(&queued, kept[1], contexts[1], &options, &never_waited_for));
  static dlf_tensor *const volatile in_flight = queued;
  return in_flight && unfinished.back() ? 0 : 1;
}
