#include "wire.hpp"

#include "error.hpp"

#include <algorithm>
#include <bit>
#include <bitset>
#include <cstring>

namespace dlf::ucx {
namespace {

static_assert(std::endian::native == std::endian::little, "fields and elements are little-endian on the wire");

struct Header {
  std::array<char, 4> magic;
  uint16_t version;
  Kind kind;
  uint32_t serial, body_bytes;
};
static_assert(sizeof(Header) == header_bytes);

constexpr std::array<char, 4> magic{'D', 'L', 'F', 'U'};
// The limits of any dlferry tensor.
constexpr uint32_t max_axes = 64;
constexpr uint64_t size_limit = uint64_t{1} << 56;

size_t body_limit_of(Kind kind) {
  switch (kind) {
  case Kind::hello:
  case Kind::challenge:
    return 2 * sizeof(Bytes32);
  case Kind::response:
    return 8 + sizeof(Bytes32);
  case Kind::admit:
    return 8;
  case Kind::address:
    return max_handshake_body_bytes;
  case Kind::describe:
  case Kind::accept:
  case Kind::chunk:
    return max_body_bytes;
  case Kind::refuse:
    return 8 + max_reason_bytes;
  case Kind::offer:
  case Kind::withdraw:
  case Kind::query:
  case Kind::renew:
  case Kind::ready:
  case Kind::sent:
  case Kind::done:
  case Kind::bye:
  case Kind::filled:
  case Kind::emptied:
    return 0;
  }
  fail_protocol(text("a message of the unknown kind ", static_cast<uint16_t>(kind)));
}

// Visits the fields of a fixed size with which a message's body starts, in their order on the wire.
template <class AnyMessage, class Visit> void for_each_fixed_field(AnyMessage &message, const Visit &visit) {
  const Kind kind = message.kind;
  if (kind == Kind::response || kind == Kind::admit || kind == Kind::address || kind == Kind::refuse ||
      kind == Kind::describe || kind == Kind::accept)
    visit(message.number);
  if (kind == Kind::describe)
    visit(message.slots);
  if (kind == Kind::hello)
    visit(message.nonce);
  if (kind == Kind::hello || kind == Kind::challenge)
    visit(message.public_key);
  if (kind == Kind::challenge || kind == Kind::response)
    visit(message.proof);
}

template <class T> T take(std::span<const uint8_t> &bytes) {
  if (bytes.size() < sizeof(T))
    fail_protocol("a message that is too short for its fields");
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes = bytes.subspan(sizeof value);
  return value;
}

template <class T> void put(std::vector<uint8_t> &bytes, T value) {
  for (const uint8_t byte : std::bit_cast<std::array<uint8_t, sizeof value>>(value))
    bytes.push_back(byte);
}

template <class T> void put_all(std::vector<uint8_t> &bytes, const T &values) {
  for (const auto value : values)
    put(bytes, value);
}

// `total` counts the tensors of the message so far.
uint32_t take_count(std::span<const uint8_t> &body, size_t &total) {
  const auto count = take<uint32_t>(body);
  total += count;
  if (count == 0)
    fail_protocol("a count of 0 tensors");
  if (total > max_batch_tensors)
    fail_protocol(text("a batch of more than ", max_batch_tensors, " tensors"));
  return count;
}

size_t take_ndim(std::span<const uint8_t> &body) {
  const auto ndim = take<uint8_t>(body);
  if (ndim > max_axes)
    fail_protocol(text("a shape of ", ndim, " axes; the limit is ", max_axes));
  return ndim;
}

Shape take_shape(std::span<const uint8_t> &body, size_t ndim, int64_t least, std::string_view noun) {
  Shape shape(ndim);
  for (int64_t &value : shape) {
    value = take<int64_t>(body);
    if (value < least)
      fail_protocol(text("the ", noun, " ", value));
  }
  return shape;
}

Order take_order(std::span<const uint8_t> &body, size_t ndim) {
  Order order(ndim);
  std::bitset<max_axes> seen;
  for (uint8_t &axis : order) {
    axis = take<uint8_t>(body);
    if (axis >= ndim || seen[axis])
      fail_protocol("an order that does not name each axis once");
    seen[axis] = true;
  }
  return order;
}

void check_size(DLDataType dtype, const Shape &shape) {
  if (std::ranges::find(shape, 0) != shape.end())
    return;
  uint64_t count = dtype.lanes;
  for (const int64_t extent : shape)
    if (__builtin_mul_overflow(count, extent, &count) || count > size_limit || count * dtype.bits > size_limit * 8)
      fail_protocol("a shape of more than 2^56 elements or bytes");
}

Description take_description(std::span<const uint8_t> &body, size_t &total) {
  Description sent{take_count(body, total), take<DLDataType>(body)};
  if (sent.dtype.bits == 0 || sent.dtype.lanes == 0)
    fail_protocol(text("a type of ", sent.dtype.bits, " bits and ", sent.dtype.lanes, " lanes"));
  sent.cuda_lanes = take<uint8_t>(body);
  const size_t ndim = take_ndim(body);
  sent.shape = take_shape(body, ndim, 0, "extent");
  check_size(sent.dtype, sent.shape);
  sent.alignments = take_shape(body, ndim, 1, "alignment");
  sent.order = take_order(body, ndim);
  return sent;
}

Cut take_cut(std::span<const uint8_t> &body, size_t &total) {
  Cut cut{take_count(body, total)};
  const auto flag = take<uint8_t>(body);
  if (flag > 1)
    fail_protocol(text("the flag ", flag));
  cut.on_cuda_lane = flag;
  const size_t ndim = take_ndim(body);
  cut.piece = take_shape(body, ndim, 1, "extent");
  cut.order = take_order(body, ndim);
  return cut;
}

Message parse_body(const Header &header, std::span<const uint8_t> body) {
  Message message{header.kind, header.serial};
  for_each_fixed_field(message, [&]<class Field>(Field &field) { field = take<Field>(body); });
  size_t total = 0;
  if (header.kind == Kind::describe) {
    while (!body.empty())
      message.descriptions.push_back(take_description(body, total));
  } else if (header.kind == Kind::accept) {
    while (!body.empty())
      message.cuts.push_back(take_cut(body, total));
  } else {
    message.bytes.assign(body.begin(), body.end());
  }
  return message;
}

} // namespace

std::optional<Parsed> parse(std::span<const uint8_t> bytes, size_t body_limit) {
  if (!std::ranges::equal(bytes.first(std::min(bytes.size(), magic.size())),
                          std::span(magic).first(std::min(bytes.size(), magic.size()))))
    fail_protocol("bytes that are not of dlferry's protocol");
  if (bytes.size() < header_bytes)
    return std::nullopt;
  const auto header = take<Header>(bytes);
  if (header.version != wire_version)
    throw Error(DLF_ERROR_UNSUPPORTED,
                text("one side speaks version ", header.version, " of dlferry's protocol, and the other version ",
                     wire_version, "; upgrade dlferry on the older side"));
  if (const size_t limit = std::min(body_limit, body_limit_of(header.kind)); header.body_bytes > limit)
    fail_protocol(text("a header that announces ", header.body_bytes, " bytes, where the limit is ", limit));
  if (header.kind == Kind::chunk)
    return Parsed{{.kind = Kind::chunk, .serial = header.serial, .number = header.body_bytes}, header_bytes};
  if (bytes.size() < header.body_bytes)
    return std::nullopt;
  return Parsed{parse_body(header, bytes.first(header.body_bytes)), header_bytes + header.body_bytes};
}

std::array<uint8_t, header_bytes> encode_header(Kind kind, uint32_t serial, uint32_t body_bytes) noexcept {
  return std::bit_cast<std::array<uint8_t, header_bytes>>(Header{magic, wire_version, kind, serial, body_bytes});
}

std::vector<uint8_t> encode(const Message &message) {
  std::vector<uint8_t> bytes(header_bytes);
  for_each_fixed_field(message, [&](const auto &field) { put(bytes, field); });
  for (const Description &sent : message.descriptions) {
    put(bytes, sent.count);
    put(bytes, sent.dtype);
    put(bytes, sent.cuda_lanes);
    put(bytes, static_cast<uint8_t>(sent.shape.size()));
    put_all(bytes, sent.shape);
    put_all(bytes, sent.alignments);
    put_all(bytes, sent.order);
  }
  for (const Cut &cut : message.cuts) {
    put(bytes, cut.count);
    put(bytes, static_cast<uint8_t>(cut.on_cuda_lane));
    put(bytes, static_cast<uint8_t>(cut.piece.size()));
    put_all(bytes, cut.piece);
    put_all(bytes, cut.order);
  }
  put_all(bytes, message.bytes);
  const uint32_t body_bytes = message.kind == Kind::chunk ? message.number : bytes.size() - header_bytes;
  std::ranges::copy(encode_header(message.kind, message.serial, body_bytes), bytes.begin());
  return bytes;
}

} // namespace dlf::ucx
