#include "support/handles.hpp"

#include <stdexcept>

namespace suite {

bool Outcome::operator==(const Outcome &expected) const {
  return code == expected.code && message.find(expected.message) != std::string::npos;
}

std::ostream &operator<<(std::ostream &stream, const Outcome &outcome) {
  return outcome.code ? stream << "error " << outcome.code << " \"" << outcome.message << '"' : stream << "success";
}

Outcome outcome(dlf_error *error) {
  Outcome result{dlf_error_code(error), dlf_error_message(error), dlf_error_native_code(error)};
  dlf_error_release(error);
  return result;
}

void must(dlf_error *error) {
  if (error)
    throw std::runtime_error(outcome(error).message);
}

Context open_context(const char *name) {
  Context context;
  must(dlf_context_open(name, Into(context)));
  return context;
}

dlf_context_info info_of(dlf_context *context) {
  dlf_context_info info{.struct_size = sizeof info};
  must(dlf_context_get_info(context, &info));
  return info;
}

} // namespace suite

std::ostream &operator<<(std::ostream &stream, const DLDevice &device) {
  return stream << "{type " << int{device.device_type} << ", id " << device.device_id << '}';
}

std::ostream &operator<<(std::ostream &stream, const DLDataType &dtype) {
  return stream << "{code " << int{dtype.code} << ", " << int{dtype.bits} << " bits, " << dtype.lanes << " lanes}";
}
