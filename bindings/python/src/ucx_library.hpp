// libdlferry-ucx, which is opened on first use: it may be absent, and loading UCX changes a process.
#pragma once
#include <dlferry/ucx.h>

namespace dlf::python {

#define DLF_UCX_FUNCTIONS(X)                                                                                           \
  X(listen)                                                                                                            \
  X(listener_port)                                                                                                     \
  X(accept)                                                                                                            \
  X(connect)                                                                                                           \
  X(send_batch)                                                                                                        \
  X(receive_batch)                                                                                                     \
  X(receive_batch_into)                                                                                                \
  X(batch_count)                                                                                                       \
  X(batch_take) X(batch_release) X(listener_close) X(listener_release) X(connection_close) X(connection_release)

struct UcxLibrary {
#define DLF_DECLARE(name) decltype(&dlf_ucx_##name) name;
  DLF_UCX_FUNCTIONS(DLF_DECLARE)
#undef DLF_DECLARE
};

// Raises ImportError if it does not load. The first call needs the GIL.
const UcxLibrary &ucx();

} // namespace dlf::python
