// Plugins' tables. Exactly those that plugin.h allows are accepted, none is read past its size, and no slot is called.
// It goes below the C API, which would keep every table for the life of the process.
#include "backends/plugin/file.hpp"
#include "core/error.hpp"
#include "fuzz/target.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>

namespace fuzz {
namespace {

constexpr size_t first_size = 184, first_slot = offsetof(dlf_plugin, count_devices);

struct Name {
  const char *text;
  int32_t device_type; // that it names, or 0
};

Name draw_name(Input &input) {
  return input.pick<Name>({{"npu", 0},
                           {"ext_dev", kDLExtDev},
                           {"A_1", 0},
                           {"_7", 0},
                           {"Ext_Device", kDLExtDev},
                           {"C_L", kDLOpenCL},
                           {"vulkan", kDLVulkan},
                           {"gpu", kDLCUDA}});
}

// Each part lies in an allocation of its exact size, so that the sanitizer sees a read past it.
struct Table {
  explicit Table(Input &input) {
    const Name usual = draw_name(input);
    std::string text = usual.text;
    // After this prefix no text can name a device type.
    const bool other_name = input.one_in(4);
    if (other_name)
      text = input.pick({"z", "z", "_"}) + std::string(input.between(0, 70), input.pick({'z', '_'}));
    while (other_name && input.one_in(2))
      text += {'z', static_cast<char>(input.between(1, 255))};
    name.assign(text.c_str(), text.c_str() + text.size() + 1);
    named_type = other_name ? 0 : usual.device_type;

    fields = {.struct_size = sizeof fields,
              .flags = input.one_in(4) ? input.any<uint32_t>() : 0,
              .device_type = named_type ? named_type : kDLExtDev,
              .reserved = input.any<uint8_t>(),
              .name = input.one_in(32) ? nullptr : name.data()};
    if (input.one_in(8))
      fields.struct_size = input.one_in(2) ? input.edge() : input.between(0, 4200);
    if (input.one_in(8))
      fields.device_type = static_cast<int32_t>(input.one_in(4) ? input.edge() : input.between(0, 20));
    const size_t present = input.pick({7, 21, 9, 11, 15, 19});
    for (size_t slot = 0; first_slot + slot * sizeof(void *) < sizeof fields; slot++)
      if (void (*const never)() = std::abort; (slot < present) != input.one_in(64))
        std::memcpy(reinterpret_cast<char *>(&fields) + first_slot + slot * sizeof never, &never, sizeof never);
    // What lies past a table's size is no part of it.
    if (fields.struct_size >= first_size && fields.struct_size < sizeof fields)
      std::memset(reinterpret_cast<char *>(&fields) + fields.struct_size, 0, sizeof fields - fields.struct_size);
    const bool sized = fields.struct_size >= first_size && fields.struct_size <= 4096;
    bytes.assign(sized ? fields.struct_size : sizeof fields.struct_size, input.any<char>());
  }

  const dlf_plugin *address() const { return reinterpret_cast<const dlf_plugin *>(bytes.data()); }
  void link(const dlf_plugin *next) {
    fields.next = next;
    std::memcpy(bytes.data(), &fields, std::min(bytes.size(), sizeof fields));
  }

  dlf_plugin fields;
  int32_t named_type;
  std::vector<char> name, bytes;
};

Faults faults_of(const Table &table) {
  const dlf_plugin &t = table.fields;
  Faults faults;
  faults.invalid_if(t.struct_size < first_size || t.struct_size > 4096);
  if (faults)
    return faults;
  constexpr int32_t open_to_plugins[] = {4, 7, 8, 9, 10, 11, 12, 14, 15, 16, 17, 18};
  faults.unsupported_if(std::ranges::count(open_to_plugins, t.device_type) == 0);
  const std::string_view name = t.name ? t.name : "";
  faults.invalid_if(name.size() > 64 || std::ranges::count(name, '_') == std::ssize(name) ||
                    std::ranges::any_of(name, [](unsigned char c) { return c != '_' && !std::isalnum(c); }));
  faults.invalid_if(table.named_type && table.named_type != t.device_type);
  faults.invalid_if((t.flags & (DLF_PLUGIN_HOST_MEMORY | DLF_PLUGIN_POINTERS)) == DLF_PLUGIN_HOST_MEMORY);
  faults.invalid_if(!t.count_devices || !t.open || !t.close || !t.allocate || !t.free || !t.read || !t.write);
  const int event_slots = !!t.record + !!t.wait + !!t.order + !!t.release_event;
  faults.invalid_if(!t.map != !t.unmap || (event_slots != 0 && (event_slots != 4 || !t.synchronize)));
  faults.invalid_if(!t.accepts_job != !t.run_job);
  return faults;
}

} // namespace

bool try_input(Input &input) {
  static const std::string file = std::getenv("DLFERRY_ANY_TABLE_PLUGIN");
  static auto &head = *static_cast<dlf_plugin *>(dlsym(dlopen(file.c_str(), RTLD_NOW), "first_table"));
  // The file's own table is the most ordinary one, and the input's are chained to it.
  static const Table ordinary = [] {
    Input zeros({});
    return Table(zeros);
  }();
  head = ordinary.fields;

  std::deque<Table> chain;
  for (int64_t left = input.one_in(8) ? input.between(1, 18) : 1; left > 0; left--)
    chain.emplace_back(input);
  const bool loops = input.one_in(32);
  head.next = chain.front().address();
  Faults faults;
  faults.invalid_if(1 + chain.size() > 16 || loops);
  for (size_t i = 0; i < chain.size(); i++) {
    chain[i].link(i + 1 < chain.size() ? chain[i + 1].address() : loops ? head.next : nullptr);
    faults.add(faults_of(chain[i]));
  }

  std::vector<dlf_plugin> tables;
  suite::Outcome result;
  try {
    tables = dlf::plugin::read_tables(file);
  } catch (const dlf::Error &error) {
    result = {static_cast<int32_t>(error.code), error.what()};
  }
  if (!accepted(result, faults))
    return false;
  require(std::ranges::equal(std::span(tables).subspan(1), chain, [](const dlf_plugin &read, Table &given) {
    given.fields.struct_size = sizeof read;
    return std::memcmp(&read, &given.fields, sizeof read) == 0;
  }));
  return true;
}

} // namespace fuzz
