#include "backends/plugin/mock_device.hpp"

#include <dlfcn.h>

#include <cstring>

namespace mock {

const dlf_plugin_host *library;
State state;

namespace {

struct Table {
  dlf_plugin slots;
  std::array<void (*)(), 8> later_slots;
  Form form;
  std::string name;
};

// Slots may be called while the process exits.
Table &table_at(size_t number) {
  static auto *const tables = new std::array<Table, forms.size()>{};
  return tables->at(number);
}

// These slots are told neither their table nor a device.
template <size_t number> void add_openers() {
  static const Form &form = table_at(number).form;
  dlf_plugin &slots = table_at(number).slots;
  slots.count_devices = [](int32_t *count) { return count_devices(form, count); };
  slots.open = [](int32_t index, auto... results) { return open(form, native(index), results...); };
  if (form.has("adopt"))
    slots.adopt = [](void *own, auto... results) { return open(form, own, results...); };
  if constexpr (number + 1 < forms.size())
    add_openers<number + 1>();
}

void describe(Table &table, std::string_view words) {
  const Form &form = table.form = {std::string(words)};
  table.name = words.substr(0, words.find('-'));
  table.slots = {.struct_size = sizeof(dlf_plugin), .device_type = kDLExtDev, .name = table.name.c_str()};
  for (const auto &[word, flag] : {std::pair{"safe", DLF_PLUGIN_THREAD_SAFE},
                                   {"pointers", DLF_PLUGIN_POINTERS},
                                   {"host", DLF_PLUGIN_HOST_MEMORY},
                                   {"caller", DLF_PLUGIN_CALLING_THREAD}})
    table.slots.flags |= form.has(word) ? flag : 0;
  for (const auto &[word, type] :
       {std::pair{"metal", kDLMetal}, {"rocm", kDLROCM}, {"maia", kDLMAIA}, {"trn", kDLTrn}, {"cuda", kDLCUDA}})
    if (form.has(word))
      table.slots.device_type = type;
  add_slots(form, table.slots);
}

const dlf_plugin *with_defects(Table &table) {
  const Form &form = table.form;
  dlf_plugin &slots = table.slots;
  if (form.has("future")) {
    slots.struct_size += sizeof table.later_slots;
    slots.flags |= 1U << 31;
    table.later_slots.fill(std::abort);
  }
  if (form.has("short"))
    slots.struct_size = offsetof(dlf_plugin, write);
  if (form.has("no_write"))
    slots.write = nullptr;
  if (form.has("no_unmap"))
    slots.unmap = nullptr;
  if (form.has("no_name"))
    slots.name = nullptr;
  if (form.has("loop"))
    slots.next = &slots;
  return form.has("no_table") ? nullptr : &slots;
}

} // namespace
} // namespace mock

extern "C" DLF_API mock::State *mock_state() { return &mock::state; }

const dlf_plugin *dlf_plugin_v1(const dlf_plugin_host *host) {
  using namespace mock;
  library = host;
  state.entries++;
  Dl_info file{};
  dladdr(&state, &file);
  std::string_view words = std::strrchr(file.dli_fname, '/') + 1;
  words.remove_suffix(std::strlen(".so"));
  if (words != "mock")
    describe(table_at(0), words);
  else
    for (size_t i = 0; i < forms.size(); i++) {
      describe(table_at(i), forms[i]);
      table_at(i).slots.next = i + 1 < forms.size() ? &table_at(i + 1).slots : nullptr;
    }
  add_openers<0>();
  return with_defects(table_at(0));
}
