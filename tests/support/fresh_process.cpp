#include "support/fresh_process.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/interfaces/catch_interfaces_capture.hpp>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

namespace suite {

bool in_fresh_process(std::vector<std::string> environment) {
  if (std::getenv("DLFERRY_TEST_FRESH"))
    return true;
  std::string escaped_name;
  for (const char letter : Catch::getResultCapture().getCurrentTestName()) {
    if (letter == ',' || letter == '[')
      escaped_name += '\\';
    escaped_name += letter;
  }
  std::string program = "/proc/self/exe";
  const std::vector<char *> arguments{program.data(), escaped_name.data(), nullptr};

  CAPTURE(environment);
  environment.emplace_back("DLFERRY_TEST_FRESH=1");
  // getenv takes the first of two variables with one name.
  for (char **variable = environ; *variable; variable++)
    environment.emplace_back(*variable);
  std::vector<char *> variables;
  variables.reserve(environment.size() + 1);
  for (std::string &variable : environment)
    variables.push_back(variable.data());
  variables.push_back(nullptr);

  // Its report goes to stderr, so that stdout holds one set of totals.
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(), variables.data());
  posix_spawn_file_actions_destroy(&actions);
  REQUIRE(error == 0);

  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  constexpr int catch2_all_skipped = 4;
  if (WIFEXITED(status) && WEXITSTATUS(status) == catch2_all_skipped)
    SKIP("skipped in its own process");
  CHECK(status == 0);
  return false;
}

} // namespace suite
