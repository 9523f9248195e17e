// dlferry info.
#pragma once

namespace dlf::tool {

// Lists the devices, why any is missing, and how each GPU can be partitioned.
void print_info();

} // namespace dlf::tool
