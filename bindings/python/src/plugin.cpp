#include "plugin.hpp"

#include <dlferry/plugin.h>

namespace dlf::python {
namespace {

using namespace nb::literals;

dlf_plugin_info plugin_at(size_t index) {
  dlf_plugin_info info{.struct_size = sizeof(info)};
  check(without_gil([&] { return dlf_plugin_get_info(index, &info); }));
  return info;
}

dlf_plugin_info load_plugin(nb::handle path) {
  PyObject *converted = nullptr;
  if (PyUnicode_FSConverter(path.ptr(), &converted) == 0)
    throw nb::python_error();
  auto bytes = nb::steal<nb::bytes>(converted);
  const char *file = bytes.c_str();
  size_t index = 0;
  check(without_gil([&] { return dlf_plugin_load(file, &index); }));
  return plugin_at(index);
}

nb::list plugins() {
  size_t count = 0;
  check(without_gil([&] { return dlf_plugin_count(&count); }));
  nb::list all;
  for (size_t index = 0; index < count; ++index)
    all.append(plugin_at(index));
  return all;
}

// A path need not be UTF-8.
nb::object text_or_none(const char *text) { return text ? checked(PyUnicode_DecodeFSDefault(text)) : nb::none(); }

} // namespace

void bind_plugins(nb::module_ &module) {
  using Info = const dlf_plugin_info &;
  nb::class_<dlf_plugin_info>(module, "Plugin", nb::is_final(), "A kind of device, or a file that was skipped.")
      .def_prop_ro(
          "name", [](Info self) { return text_or_none(self.name); }, "What Context and `to` take; None if skipped.")
      .def_prop_ro(
          "device_type", [](Info self) { return text_or_none(dlf_device_type_name(self.device_type)); },
          "The label of its tensors; None if skipped.")
      .def_prop_ro("path", [](Info self) { return text_or_none(self.path); })
      .def_prop_ro(
          "skipped", [](Info self) { return text_or_none(self.skipped); }, "Why; None if it is in use.")
      .def("__repr__", [](Info self) {
        return nb::str("<dlferry.Plugin: {} from {!r}>")
            .format(self.name ? self.name : "skipped", text_or_none(self.path));
      });

  module.def("load_plugin", load_plugin, "path"_a,
             "Loads a plugin's file for good, ahead of any other with its name. Gives its first kind of device.");
  module.def("plugins", plugins, "Every plugin that can be found, and every file that was skipped. No driver starts.");
}

} // namespace dlf::python
