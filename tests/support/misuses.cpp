// Fails the program if the stand-in saw a misuse that a real driver might forgive, whatever the test cases made of it.
#include "standin/control.h"

#include <catch2/catch_test_case_info.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
#include <dlfcn.h>

#include <cstdlib>
#include <iostream>

namespace {

class MisuseListener : public Catch::EventListenerBase {
public:
  using EventListenerBase::EventListenerBase;

  void testCaseEnded(const Catch::TestCaseStats &stats) override {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    const auto take_census =
        reinterpret_cast<decltype(&standin_take_census)>(driver ? dlsym(driver, "standin_take_census") : nullptr);
    standin_census census{};
    if (take_census)
      take_census(&census);
    if (census.misuses > 0) {
      std::cerr << "The stand-in driver was misused in: " << stats.testInfo->name << '\n';
      std::abort();
    }
  }
};

} // namespace

CATCH_REGISTER_LISTENER(MisuseListener)
