#include "producer.hpp"

#include <array>
#include <utility>

namespace dlf::python {
namespace {

const DLPackExchangeAPI *exchange_table_of(nb::handle type) {
  nb::object capsule = type.attr("__dict__").attr("get")("__dlpack_c_exchange_api__");
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0)
    return nullptr;
  const auto *header =
      static_cast<DLPackExchangeAPIHeader *>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (header && header->version.major != DLPACK_MAJOR_VERSION)
    header = header->prev_api;
  return reinterpret_cast<const DLPackExchangeAPI *>(header);
}

ProducerRef look_up(nb::handle type) {
  nb::object row = nb::module_::import_("dlferry._producers").attr("producer_of")(type);
  auto function = [&](const char *name) {
    return row.attr(name).is_none() ? nb::object() : nb::object(row.attr(name));
  };
  auto flag = [&](const char *name) { return nb::cast<bool>(row.attr(name)); };
  auto refusals = [&](const char *name) {
    std::vector<Producer::Refusal> all;
    for (nb::handle refusal : row.attr(name))
      all.push_back({refusal.attr("applies"), refusal.attr("error"), refusal.attr("reason")});
    return all;
  };
  Producer producer{.refusals = refusals("refusals"),
                    .complex_refusals = refusals("complex_refusals"),
                    .private_handles = integers_of(row.attr("private_handles"), "private_handles"),
                    .storage_offset = function("storage_offset"),
                    .storage = function("storage"),
                    .address = function("address"),
                    .after_write = function("after_write"),
                    .current_stream = function("current_stream"),
                    .is_pinned = function("is_pinned"),
                    .wait = function("wait"),
                    .immutable = flag("immutable"),
                    .takes_stream = flag("takes_stream"),
                    .takes_minus_one = flag("takes_minus_one"),
                    .takes_max_version = flag("takes_max_version"),
                    .has_array_struct = flag("has_array_struct"),
                    .table = exchange_table_of(type),
                    .has_dlpack = nb::hasattr(type, "__dlpack__")};
  return std::make_shared<const Producer>(std::move(producer));
}

} // namespace

ProducerRef producer_of(nb::handle object) {
  // Strong references, so that no new type takes the address of one. The GIL guards them, and they are never freed.
  using Known = std::array<std::pair<nb::object, ProducerRef>, 16>;
  static Known &known = *std::make_unique<Known>().release();
  static size_t oldest = 0;
  nb::handle type = object.type();
  for (const auto &[seen, producer] : known)
    if (seen.is(type))
      return producer;
  std::pair<nb::object, ProducerRef> entry{nb::borrow(type), look_up(type)};
  ProducerRef producer = entry.second;
  // Dropping the old entry may run Python code, so it happens once the table is whole again.
  std::swap(known.at(oldest++ % known.size()), entry);
  return producer;
}

} // namespace dlf::python
