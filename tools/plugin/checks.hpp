// The promises of plugin.h, a function each. One that is broken throws, and says how.
#pragma once
#include "device.hpp"

namespace dlf::tool {

// check_bytes.cpp
void check_allocation(const PluginDevice &device);
void check_largest_move(const PluginDevice &device);
void check_odd_ranges(const PluginDevice &device);
void check_inner_pointers(const PluginDevice &device);
void check_host_memory(const PluginDevice &device);
void check_mapping(const PluginDevice &device);
void check_read_rows(const PluginDevice &device);
void check_write_rows(const PluginDevice &device);
void check_ownership(const PluginDevice &device);
void check_adoption(const PluginDevice &device);
void check_failure(const PluginDevice &device);

// check_order.cpp
void check_copies(const PluginDevice &device);
void check_stream_order(const PluginDevice &device);
void check_events(const PluginDevice &device);
void check_threads(const PluginDevice &device);

// check_jobs.cpp
void check_jobs(const PluginDevice &device);
void check_indexed_jobs(const PluginDevice &device);
void check_job_order(const PluginDevice &device);

// check_tensors.cpp, through the library
void check_empty_tensors(const PluginDevice &device);
void check_strided_tensors(const PluginDevice &device);
void check_calling_thread(const PluginDevice &device);

} // namespace dlf::tool
