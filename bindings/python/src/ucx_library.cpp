#include "ucx_library.hpp"

#include "call.hpp"

#include <dlfcn.h>

namespace dlf::python {
namespace {

void *found(void *result) {
  if (result)
    return result;
  std::string message = "dlferry.ucx cannot load its library: ";
  message += dlerror(); // NOLINT(concurrency-mt-unsafe): glibc keeps it for each thread
  message += ". It needs UCX 1.16 or later (`conda install -c conda-forge ucx`) on the loader's path. A dlferry from "
             "source must also be built with it: give pip -Csetup-args=-Ducx=enabled, or Meson -Ducx=enabled.";
  throw nb::import_error(message.c_str());
}

UcxLibrary load() {
  // This module's RPATH leads to the one that was installed with it.
  void *library = found(dlopen("libdlferry-ucx.so.0", RTLD_NOW));
#define DLF_FIND(name) reinterpret_cast<decltype(&dlf_ucx_##name)>(found(dlsym(library, "dlf_ucx_" #name))),
  return {DLF_UCX_FUNCTIONS(DLF_FIND)};
#undef DLF_FIND
}

} // namespace

const UcxLibrary &ucx() {
  static const UcxLibrary library = load();
  return library;
}

} // namespace dlf::python
