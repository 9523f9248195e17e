/* Moves tensors between processes and machines. These functions are in libdlferry-ucx, a separate library. UCX carries
 * the tensors over shared memory, CUDA IPC or RDMA, and otherwise the connection's own TCP socket does. Traffic is not
 * encrypted.
 *
 * Each call needs its counterpart on the other side: a connect needs an accept, and a send needs a receive. Nothing is
 * buffered.
 *
 * `timeout_ns` limits the wait for that counterpart: negative waits for ever, and zero polls. If it passes, the error
 * is DLF_ERROR_TIMEOUT, nothing has happened, and the call may be made again, so a caller can wait in slices (of 50 ms,
 * say, or 1 s for a connect). A peer whose process was stopped while it waited counts as absent. Once both sides have
 * agreed on a tensor, the call runs to its end however long that takes, unless the peer is silent for `silence_ns`.
 *
 * DLF_ERROR_DISCONNECTED is final: every later call on that listener or connection gives it too. Its native code is 0
 * only after a close, by this side or, between tensors, by the peer; otherwise it is an errno, or a negative
 * ucs_status_t. Other errors leave the connection usable, unless they stop a tensor part of the way.
 *
 * Any function may be called from any thread. A listener's accepts run one at a time, and so do a connection's sends,
 * and its receives; the wait for an earlier call counts against the timeout. Sending does not hold up receiving.
 * Every function here is in version 0.1 unless its comment names a later one. */
#pragma once
#include <dlferry/dlferry.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct dlf_ucx_listener dlf_ucx_listener;
typedef struct dlf_ucx_connection dlf_ucx_connection;
typedef struct dlf_ucx_batch dlf_ucx_batch;

/* `limits` may be NULL; zero is every field's default. A listener gives its limits to the connections it accepts. */
typedef struct dlf_ucx_limits {
  uint32_t struct_size;
  uint32_t reserved;
  uint64_t max_bytes; /* the most that one receive allocates; 1 GiB by default */
  /* How long the peer may be silent in the middle of a handshake or a tensor, before the connection is given up. It is
   * 10 s by default, and negative for ever. */
  int64_t silence_ns;
} dlf_ucx_limits;

/* ---- Connecting ----
 *
 * `host` is a name or an IPv4 or IPv6 address, and NULL is 127.0.0.1. No timeout covers the lookup of a name.
 * `token` is a secret of 1 to 255 bytes. Each side proves to the other that it knows the token, which is never sent.
 * If the UCX that was loaded is too old, a listen or a connect gives DLF_ERROR_UNAVAILABLE. */

/* `port` 0 takes a free one. An address that cannot be bound is DLF_ERROR_UNAVAILABLE. */
DLF_API dlf_error *dlf_ucx_listen(const char *host, int32_t port, const char *token, const dlf_ucx_limits *limits,
                                  dlf_ucx_listener **listener);
/* The port that is bound, or 0 for NULL. */
DLF_API int32_t dlf_ucx_listener_port(const dlf_ucx_listener *listener);
/* Waits for a peer that has the token. Any other is turned away, and the wait goes on. The connection does not depend
 * on the listener. A handshake that is unfinished at the timeout goes on in the next accept. If the process is too near
 * its limit on descriptors or memory, that peer is refused, the error is DLF_ERROR_UNAVAILABLE or
 * DLF_ERROR_OUT_OF_MEMORY, and the listener can still be used. */
DLF_API dlf_error *dlf_ucx_accept(dlf_ucx_listener *listener, int64_t timeout_ns, dlf_ucx_connection **connection);
/* Where nothing listens it gives DLF_ERROR_UNAVAILABLE at once. A listener that does not prove the same token is
 * DLF_ERROR_INVALID_ARGUMENT, and one with another version of the protocol DLF_ERROR_UNSUPPORTED. */
DLF_API dlf_error *dlf_ucx_connect(const char *host, int32_t port, const char *token, const dlf_ucx_limits *limits,
                                   int64_t timeout_ns, dlf_ucx_connection **connection);

/* ---- Tensors ----
 *
 * Either side may send, and tensors arrive in the order sent. Each of these calls has finished on return.
 *
 * A send is a copy from `src` to the wire, and a receive is a copy from the wire to `dst`. `options` are those of
 * dlf_copy, for this side's copy, and `stream` belongs to the device of this side's tensor. Since 0.2, that includes
 * `axis`, factors and blocks, a sender's `src_index` and a receiver's `dst_index`. Factors do not cross. An index with
 * an entry that is out of range fails the call before anything is sent; -1 is padding only in a `dst_index` that is not
 * labelled cpu. `tensor_scale_out` is UNSUPPORTED, as is deriving one scale from more than 32 MiB.
 *
 * A receiver refuses a tensor that it cannot take, such as one of another shape or above `max_bytes`. Both calls then
 * fail, the sender's with DLF_ERROR_INVALID_ARGUMENT and the receiver's reason, and the next tensor can follow. */

/* Sends any tensor, as `options.dtype` and `options.axes` make it. On success the peer has all of it. `src` is only
 * read, and stays the caller's. */
DLF_API dlf_error *dlf_ucx_send(dlf_ucx_connection *connection, const dlf_tensor *src, const dlf_options *options,
                                int64_t timeout_ns);
/* Receives the next tensor into a new dense row-major one in `to`, as dlf_clone would make it. */
DLF_API dlf_error *dlf_ucx_receive(dlf_ucx_connection *connection, dlf_tensor **result, dlf_context *to,
                                   const dlf_options *options, int64_t timeout_ns);
/* Receives the next tensor into `dst`, with its own strides and type, as dlf_copy would. `max_bytes` does not apply.
 * If it fails in the middle of the tensor, some of the elements have been written. None is written after it returns. */
DLF_API dlf_error *dlf_ucx_receive_into(dlf_ucx_connection *connection, const dlf_tensor *dst,
                                        const dlf_options *options, int64_t timeout_ns);

/* ---- Batches and the background, since 0.2 ----
 *
 * A batch is up to 2^20 tensors of any types and shapes, which cross as one message. The calls above move a batch of
 * one, so either kind may meet the other. `options` are those of dlf_copy_batch: an index is shared by all the tensors,
 * and `pairs` gives each its own axes and factors. A receiver refuses a batch whole, also if its count differs.
 *
 * With `done` NULL a call has finished on return. Otherwise it returns once it has been checked, and runs on a thread
 * of the connection's, after the earlier calls in its direction and the work that is queued on its streams at the call.
 * Its timeout starts then. `*done` tracks it, and the caller releases that event. The tensors, with their factors and
 * an index that is not labelled cpu, must not be released until the event finishes; structs and shapes are needed only
 * during the call. Its kernels run in `run_on`, or else in the tensor's context.
 *
 * If a call in the background fails, so do all that are queued behind it in its direction, with the same code. An event
 * gives INVALID_ARGUMENT in place of UNSUPPORTED. Up to 1024 calls may be unfinished in each direction; one more waits
 * for room. A process that exits closes its connections, and does not finish their calls. */

DLF_API dlf_error *dlf_ucx_send_batch(dlf_ucx_connection *connection, size_t count, const dlf_tensor *const *src,
                                      const dlf_options *options, int64_t timeout_ns, dlf_event **done);
/* Two destinations that have an element's bits in common are refused. */
DLF_API dlf_error *dlf_ucx_receive_batch_into(dlf_ucx_connection *connection, size_t count,
                                              const dlf_tensor *const *dst, const dlf_options *options,
                                              int64_t timeout_ns, dlf_event **done);
/* Receives into new dense row-major tensors in `to`. `count` is how many must come, or negative for any number. Each
 * tensor of several counts for 512 bytes more against `max_bytes`. `*result` is empty until the receive has succeeded,
 * and `options.stream` must stay valid until then. */
DLF_API dlf_error *dlf_ucx_receive_batch(dlf_ucx_connection *connection, int64_t count, dlf_ucx_batch **result,
                                         dlf_context *to, const dlf_options *options, int64_t timeout_ns,
                                         dlf_event **done);
/* How many tensors have been received, or 0 for NULL. */
DLF_API size_t dlf_ucx_batch_count(const dlf_ucx_batch *batch);
/* Gives the caller one of the tensors to own. It is NULL if there is no such tensor, or if it has been taken. */
DLF_API dlf_tensor *dlf_ucx_batch_take(dlf_ucx_batch *batch, size_t index);
/* Releases the tensors that have not been taken. It never waits, and a receive that is under way goes on. */
DLF_API void dlf_ucx_batch_release(dlf_ucx_batch *batch);

/* ---- Ending ----
 *
 * Closing never waits, may be repeated, and may be done while other threads are in calls on the same object: those give
 * DLF_ERROR_DISCONNECTED promptly, even in the middle of a tensor. Releasing closes and frees, so no other call on the
 * object may be running or follow. Calls in the background may: their events have failed when the release returns. Both
 * do nothing for NULL. */

DLF_API void dlf_ucx_listener_close(dlf_ucx_listener *listener);
DLF_API void dlf_ucx_listener_release(dlf_ucx_listener *listener);
DLF_API void dlf_ucx_connection_close(dlf_ucx_connection *connection);
DLF_API void dlf_ucx_connection_release(dlf_ucx_connection *connection);

#ifdef __cplusplus
}
#endif
