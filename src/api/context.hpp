#pragma once
#include "backends/device.hpp"

#include <atomic>

// One kind of memory on one device.
struct dlf_context {
  std::shared_ptr<dlf::Device> device; // NULL for the CPU
  dlf::Memory memory;
  DLDevice label;
  std::string description;
  std::atomic<int64_t> references = 1;

  // Where its tensors will lie, without an address.
  dlf::Place place() const { return {device ? &device->home() : nullptr, 0, 0, memory}; }
};
