// The messages of dlferry-ucx. Any bytes are refused, incomplete, or a message that encodes to the same bytes, and any
// offer can be cut into chunks that fit a slot.
#include "chunks.hpp"
#include "error.hpp"
#include "fuzz/descriptor.hpp"

#include <algorithm>

using namespace dlf::ucx;

namespace fuzz {
namespace {

Message draw_message(Input &input) {
  Message message{input.one_in(2) ? Kind::offer : static_cast<Kind>(input.between(0, 17)), input.any<uint32_t>()};
  const bool offer = message.kind == Kind::offer;
  if (offer || message.kind == Kind::accept) {
    message.shape.resize(input.one_in(8) ? input.between(0, 66) : input.between(0, 4));
    for (int64_t &extent : message.shape)
      extent = input.one_in(8) ? input.edge() : message.shape.size() > 4 ? input.between(1, 2) : input.between(0, 5000);
  } else if (input.one_in(2)) {
    message.number = input.edge();
    for (Bytes32 *field : {&message.nonce, &message.public_key, &message.proof})
      field->fill(input.any<uint8_t>());
  }
  if (!offer && input.one_in(2)) {
    message.bytes.assign(input.one_in(2) ? input.edge() & 0x1ffff : input.between(0, 420), input.any<char>());
  }
  if (offer) {
    message.dtype = draw_any_dtype(input);
    message.alignments.resize(message.shape.size() + (message.dtype.lanes > 1));
    for (int64_t &alignment : message.alignments)
      alignment = input.pick({1, 1, 2, 4, 8});
  }
  return message;
}

void spoil(Input &input, std::vector<uint8_t> &bytes) {
  const auto at = bytes.begin() + input.index(std::min<size_t>(bytes.size(), 1024));
  if (input.one_in(4))
    bytes.erase(at + 1, bytes.end());
  else if (input.one_in(4))
    bytes.insert(at + 1, input.any<uint8_t>());
  else
    *at = input.any<uint8_t>();
}

void check_chunks(Input &input, const Message &offer) {
  Shape shape = offer.shape;
  if (offer.dtype.lanes > 1)
    shape.push_back(offer.dtype.lanes);
  Shape chunk = chunk_shape(shape, offer.alignments, offer.dtype.bits, 1 << 20);
  if (!is_valid_chunk(shape, offer.alignments, offer.dtype.bits, chunk))
    return require(std::ranges::max(offer.alignments) > 1);
  // The receiver chooses the chunk, so the sender must check any.
  if (!chunk.empty() && input.one_in(2))
    chunk[input.index(chunk.size())] = std::max<int64_t>(input.edge(), 1);
  if (!is_valid_chunk(shape, offer.alignments, offer.dtype.bits, chunk))
    return;
  const Chunks chunks(shape, chunk);
  require((chunks.count() == 0) == (std::ranges::count(shape, 0) > 0));
  if (chunks.count() == 0)
    return;
  const Region last = chunks[chunks.count() - 1];
  require(last.bytes(offer.dtype.bits) > 0 && chunks[0].bytes(offer.dtype.bits) <= max_chunk_bytes);
  for (size_t i = 0; i < shape.size(); i++)
    require(last.origin[i] + last.shape[i] == shape[i] && last.origin[i] % offer.alignments[i] == 0);
}

} // namespace

bool try_input(Input &input) {
  std::vector<uint8_t> bytes = encode(draw_message(input));
  while (input.one_in(3))
    spoil(input, bytes);
  // So that the sanitizer sees a read past the end.
  bytes.shrink_to_fit();

  std::optional<Parsed> parsed;
  try {
    parsed = parse(bytes);
  } catch (const Error &error) {
    require((error.code == DLF_ERROR_DISCONNECTED || error.code == DLF_ERROR_UNSUPPORTED) && *error.what());
  }
  if (!parsed)
    return false;
  require(parsed->size <= bytes.size());
  const std::span own(bytes.data(), parsed->size);
  require(std::ranges::equal(encode(parsed->message), own));
  require(!parse(own.first(own.size() - 1)) && !parse(own.first(input.index(std::min<size_t>(own.size(), 1024)))));
  if (parsed->message.kind == Kind::chunk)
    require(parsed->size == header_bytes && parsed->message.number <= max_chunk_bytes);
  if (parsed->message.kind == Kind::offer)
    check_chunks(input, parsed->message);
  return true;
}

} // namespace fuzz
