// Copies between scattered ranges of host memory and a slot. A chunk is too small for libdlferry to see that its batch
// outgrows the cache, and it would wake threads for each, so ranges that need no conversion are copied here.
#pragma once
#include <sys/uio.h>
#include <vector>

namespace dlf::ucx {

// Ranges of memory, whose bytes follow each other on the wire.
using Spans = std::vector<iovec>;

// Non-temporal stores do not read the destination first, nor take it from another core's cache. With them, 4 KiB ranges
// crossed shared slots 1.4 times as fast, on two cores of an EPYC 7003.
void gather(const Spans &from, void *slot, bool non_temporal);
void scatter(const void *slot, const Spans &to, bool non_temporal);

} // namespace dlf::ucx
