// Owners for the handles of the C API, and what a test asks of its errors.
#pragma once
#include <dlferry/cuda.h>

#include <memory>
#include <ostream>
#include <string>

namespace suite {

struct Release {
  void operator()(dlf_context *context) const { dlf_context_release(context); }
  void operator()(dlf_tensor *tensor) const { dlf_tensor_release(tensor); }
  void operator()(dlf_cuda_array *array) const { dlf_cuda_array_release(array); }
  void operator()(dlf_event *event) const { dlf_event_release(event); }
  void operator()(dlf_plan *plan) const { dlf_plan_release(plan); }
  void operator()(dlf_cuda_stream *stream) const { dlf_cuda_stream_release(stream); }
};
using Context = std::unique_ptr<dlf_context, Release>;
using Tensor = std::unique_ptr<dlf_tensor, Release>;
using Event = std::unique_ptr<dlf_event, Release>;
using Plan = std::unique_ptr<dlf_plan, Release>;

// Lends an owner as a result pointer for one call: dlf_clone(Into(tensor), ...).
template <class T> class Into {
public:
  explicit Into(std::unique_ptr<T, Release> &owner) : owner_(owner) {}
  Into(const Into &) = delete;
  ~Into() { owner_.reset(result_); }
  operator T **() { return &result_; }

private:
  std::unique_ptr<T, Release> &owner_;
  T *result_ = nullptr;
};

// What a result pointer holds before a call that must set it to NULL.
template <class T> T *stale() { return reinterpret_cast<T *>(uintptr_t{0xdead0}); }

// What a call returned, or what a test expects of it: CHECK(outcome(dlf_copy(...)) == invalid_argument("axes")).
struct Outcome {
  int32_t code = 0;
  std::string message;
  int32_t native = 0;

  // Whether the codes are equal, and this message contains the expected one.
  bool operator==(const Outcome &expected) const;
};
std::ostream &operator<<(std::ostream &stream, const Outcome &outcome);

// Releases `error`.
Outcome outcome(dlf_error *error);
// Throws unless the call succeeded. Unlike an assertion of Catch2, it may be used on any thread.
void must(dlf_error *error);

inline const Outcome success;
inline Outcome invalid_argument(const char *words = "") { return {DLF_ERROR_INVALID_ARGUMENT, words}; }
inline Outcome unsupported(const char *words = "") { return {DLF_ERROR_UNSUPPORTED, words}; }
inline Outcome unavailable(const char *words = "") { return {DLF_ERROR_UNAVAILABLE, words}; }
inline Outcome out_of_memory(const char *words = "") { return {DLF_ERROR_OUT_OF_MEMORY, words}; }

Context open_context(const char *name);
dlf_context_info info_of(dlf_context *context);

constexpr dlf_options default_options{.struct_size = sizeof(dlf_options)};

} // namespace suite

inline bool operator==(const DLDevice &a, const DLDevice &b) {
  return a.device_type == b.device_type && a.device_id == b.device_id;
}
inline bool operator==(const DLDataType &a, const DLDataType &b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}
std::ostream &operator<<(std::ostream &stream, const DLDevice &device);
std::ostream &operator<<(std::ostream &stream, const DLDataType &dtype);
