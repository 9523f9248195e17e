/* Events for libraries that move tensors by means of their own, as libdlferry-ucx does. Applications need none of this.
 * Every function here is since 0.2. */
#pragma once
#include <dlferry/dlferry.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Makes an event for work of the caller's. `wait(user, timeout_ns, finished)` does what dlf_event_wait would, and may
 * be called from several threads at once. It always gets `finished`, and an error that it returns is dlferry's to
 * release. dlf_event_order waits for such an event. `release(user)`, if given, runs when the event is released, and
 * never if this call fails. */
DLF_API dlf_error *dlf_event_create(dlf_error *(*wait)(void *, int64_t, int32_t *), void (*release)(void *), void *user,
                                    dlf_event **event);
/* Makes an event that finishes with the work, queued so far, that a copy of these tensors to the host would follow. Of
 * `options`, only `stream`, `source_stream` and DLF_SOURCE_STREAM may be set. Where a plugin has no events, this call
 * waits for its stream. A stream that is capturing is UNSUPPORTED. */
DLF_API dlf_error *dlf_event_record(size_t count, const dlf_tensor *const *tensors, const dlf_options *options,
                                    dlf_event **event);

#ifdef __cplusplus
}
#endif
