#include "wire.hpp"

#include "error.hpp"

#include <algorithm>
#include <bit>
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
// The limits of any dlferry tensor. In a chunk's shape, the lanes of the type count as one more axis.
constexpr uint32_t max_axes = 64;
constexpr uint64_t size_limit = uint64_t{1} << 56;

size_t max_body_bytes(Kind kind) {
  switch (kind) {
  case Kind::hello:
  case Kind::challenge:
    return 2 * sizeof(Bytes32);
  case Kind::response:
    return 8 + sizeof(Bytes32);
  case Kind::admit:
    return 8;
  case Kind::address:
    return 8 + max_address_bytes;
  case Kind::offer:
    return 8 + 8 * max_axes + max_axes + 1;
  case Kind::accept:
    return 8 * (max_axes + 1);
  case Kind::chunk:
    return max_chunk_bytes;
  case Kind::refuse:
    return 8 + max_reason_bytes;
  case Kind::withdraw:
  case Kind::query:
  case Kind::renew:
  case Kind::confirm:
  case Kind::sent:
  case Kind::done:
  case Kind::bye:
    return 0;
  }
  fail_protocol(text("a message of the unknown kind ", static_cast<uint16_t>(kind)));
}

// Visits the fields of a fixed size with which a message's body starts, in their order on the wire.
template <class AnyMessage, class Visit> void for_each_fixed_field(AnyMessage &message, const Visit &visit) {
  const Kind kind = message.kind;
  if (kind == Kind::response || kind == Kind::admit || kind == Kind::address || kind == Kind::refuse)
    visit(message.number);
  if (kind == Kind::hello)
    visit(message.nonce);
  if (kind == Kind::hello || kind == Kind::challenge)
    visit(message.public_key);
  if (kind == Kind::challenge || kind == Kind::response)
    visit(message.proof);
  if (kind == Kind::offer)
    visit(message.dtype);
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

int64_t take_extent(std::span<const uint8_t> &body, int64_t least) {
  const auto extent = take<int64_t>(body);
  if (extent < least)
    fail_protocol(text("the extent ", extent));
  return extent;
}

void check_size(DLDataType dtype, const Shape &shape) {
  if (std::ranges::find(shape, 0) != shape.end())
    return;
  uint64_t count = dtype.lanes;
  for (const int64_t extent : shape)
    if (__builtin_mul_overflow(count, extent, &count) || count > size_limit || count * dtype.bits > size_limit * 8)
      fail_protocol("a shape of more than 2^56 elements or bytes");
}

void parse_offer(std::span<const uint8_t> body, Message &offer) {
  if (offer.dtype.bits == 0 || offer.dtype.lanes == 0)
    fail_protocol(text("a type of ", offer.dtype.bits, " bits and ", offer.dtype.lanes, " lanes"));
  const auto ndim = take<uint32_t>(body);
  if (ndim > max_axes)
    fail_protocol(text("a shape of ", ndim, " axes; the limit is ", max_axes));
  for (uint32_t i = 0; i < ndim; i++)
    offer.shape.push_back(take_extent(body, 0));
  check_size(offer.dtype, offer.shape);
  if (body.size() != ndim + (offer.dtype.lanes > 1))
    fail_protocol("an offer without exactly one alignment for each axis");
  for (const uint8_t alignment : body) {
    if (alignment > 8 || !std::has_single_bit(alignment))
      fail_protocol(text("the alignment ", alignment));
    offer.alignments.push_back(alignment);
  }
}

Message parse_body(const Header &header, std::span<const uint8_t> body) {
  Message message{header.kind, header.serial};
  for_each_fixed_field(message, [&]<class Field>(Field &field) { field = take<Field>(body); });
  if (header.kind == Kind::offer) {
    parse_offer(body, message);
  } else if (header.kind == Kind::accept) {
    while (!body.empty())
      message.shape.push_back(take_extent(body, 1));
  } else {
    message.bytes.assign(body.begin(), body.end());
  }
  return message;
}

} // namespace

std::optional<Parsed> parse(std::span<const uint8_t> bytes) {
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
  if (const size_t limit = max_body_bytes(header.kind); header.body_bytes > limit)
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
  if (message.kind == Kind::offer)
    put(bytes, static_cast<uint32_t>(message.shape.size()));
  for (const int64_t extent : message.shape)
    put(bytes, extent);
  for (const int64_t alignment : message.alignments)
    put(bytes, static_cast<uint8_t>(alignment));
  for (const char byte : message.bytes)
    put(bytes, byte);
  const uint32_t body_bytes = message.kind == Kind::chunk ? message.number : bytes.size() - header_bytes;
  std::ranges::copy(encode_header(message.kind, message.serial, body_bytes), bytes.begin());
  return bytes;
}

} // namespace dlf::ucx
