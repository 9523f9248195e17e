#pragma once
#include <string>
#include <vector>

namespace suite {

// For what happens once in a process, such as starting the driver. Runs the current test case again in a new process,
// with `environment` ("NAME=value") added, and makes that result its own. Returns true in the new process only:
//
//   if (!in_fresh_process({"STANDIN_MPS=1"}))
//     return;
bool in_fresh_process(std::vector<std::string> environment = {});

} // namespace suite
