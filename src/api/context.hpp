#pragma once
#include "backends/device.hpp"

#include <atomic>

// One kind of memory on one device.
struct dlf_context {
  std::shared_ptr<dlf::Device> device;
  dlf::Memory memory;
  DLDevice label;
  std::string description;
  std::atomic<int64_t> references = 1;

  // Where its tensors will lie, without an address.
  dlf::Place place() const { return {&device->home(), 0, 0, memory}; }
};
