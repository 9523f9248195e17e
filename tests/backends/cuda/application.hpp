// What an application does with the driver beside the library: streams, gates and graphs.
#pragma once
#include "standin/control.h"
#include "support/driver.hpp"
#include "support/fresh_process.hpp"
#include "support/operand.hpp"

#include <catch2/catch_test_macros.hpp>

#include <atomic>
#include <functional>
#include <thread>

namespace suite {

// The fixture of every test here. It skips without a GPU.
struct Cuda {
  Cuda();

  Context cpu, gpu;
};

#define SKIP_ON_REAL_GPU()                                                                                             \
  if (!suite::on_standin())                                                                                            \
  SKIP("needs the stand-in driver")

// Like in_fresh_process, once for each value of a variable. Returns the value in the new process, and NULL in this one.
const char *in_fresh_processes(const std::string &variable, const std::vector<std::string> &values);

// All zero on a real driver.
standin_census census();
// Of the stand-in, since standin_reset_counts.
int64_t calls(const char *function);
std::vector<standin_launch> launches();

// ---- Tensors of words ----

// Order is tested on small tensors whose elements are all equal, so that one number tells which write came last.
using Word = uint32_t;
constexpr int64_t word_rows = 8, word_columns = 16;
constexpr Word mixed_words = ~Word{0};

// int32 [word_rows, word_columns], row-major or column-major.
Operand words(Memory memory, Word value, bool turned = false);
// What every element of such a tensor holds now, or mixed_words. It waits for no stream.
Word word_in(const dlf_tensor *tensor);

CUcontext context_holding(Memory memory);

// ---- Streams ----

class Stream {
public:
  explicit Stream(CUcontext context = primary_context(), unsigned flags = CU_STREAM_NON_BLOCKING);
  // Borrows a stream, which may be one of the handles 0, 1 and 2.
  static Stream borrow(CUcontext context, void *handle) { return {context, static_cast<CUstream>(handle), nullptr}; }
  // A context's own stream.
  static Stream of(dlf_context *context);

  CUstream get() const { return handle_; }
  dlf_options options() const;
  // Queues a write of a value below 16 to a tensor of words in any memory.
  void fill(const dlf_tensor *tensor, Word value) const;
  // Holds a real GPU's stream back for a moment. The stand-in is always as late as it may be.
  void delay() const;
  void synchronize() const;
  Word read(const dlf_tensor *tensor) const;

private:
  friend class Gate;
  friend class Graph;
  Stream(CUcontext context, CUstream handle, std::shared_ptr<void> owner)
      : context_(context), handle_(handle), owner_(std::move(owner)) {}

  CUcontext context_;
  CUstream handle_ = nullptr;
  std::shared_ptr<void> owner_;
};

// Holds a stream until it is opened. Declare it after the operands, since freeing their memory waits for it.
class Gate {
public:
  explicit Gate(const Stream &stream);
  ~Gate() { open(); }

  // Returns whether it was still closed. A gate opens by itself after some seconds, so that a call which wrongly waits
  // for it fails the test and does not hang.
  bool open() const { return std::atomic_ref(*word_).exchange(1) == 0; }

private:
  Word *word_;
  std::jthread watchdog_;
};

// Returns once `count` threads wait behind a gate. On a real GPU it can only give them time.
void await_blocked_threads(int64_t count);

class Graph {
public:
  // Captures what `work` queues on the stream, in the strictest mode. Throws if that broke the capture.
  Graph(const Stream &stream, const std::function<void()> &work);
  void launch(const Stream &stream) const;

private:
  std::shared_ptr<CUgraphExec_st> executable_;
};

// ---- The library ----

std::vector<Context> partition(int32_t mechanism, const std::vector<uint32_t> &sm_counts, int32_t ordinal = 0);
Context green_partition(uint32_t sm_count, int32_t ordinal = 0);
Context create_context();
Tensor allocate_bytes(dlf_context *context, int64_t size);
Tensor clone(const dlf_tensor *src, dlf_context *to, const dlf_options &options, dlf_event **done = nullptr);
// Polls once.
bool has_finished(dlf_event *event);
void wait(dlf_event *event);
inline Outcome device_lost(const char *words = "") { return {DLF_ERROR_DEVICE_LOST, words}; }

} // namespace suite
