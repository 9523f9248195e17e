// The messages of dlferry-ucx. Any bytes are refused, incomplete, or a message that encodes to the same bytes, and any
// batch that is described can be cut into chunks that fit a slot.
#include "chunks.hpp"
#include "error.hpp"
#include "fuzz/descriptor.hpp"

#include <algorithm>
#include <numeric>

using namespace dlf::ucx;

namespace fuzz {
namespace {

Shape draw_extents(Input &input) {
  Shape shape(input.one_in(8) ? input.between(0, 66) : input.between(0, 4));
  for (int64_t &extent : shape)
    extent = input.one_in(16) ? input.edge() : shape.size() > 4 ? input.between(1, 2) : input.between(0, 5000);
  return shape;
}

Order draw_order(Input &input, size_t ndim) {
  Order order(ndim);
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = ndim; i > 1; i--)
    std::swap(order[i - 1], order[input.index(i)]);
  return order;
}

uint32_t draw_count(Input &input) { return input.one_in(8) ? input.edge() : input.between(1, 5000); }

Description draw_description(Input &input) {
  Description sent{draw_count(input), draw_any_dtype(input), draw_extents(input)};
  sent.alignments.resize(sent.shape.size());
  for (int64_t &alignment : sent.alignments)
    alignment = input.one_in(16) ? input.edge() : input.pick({1, 1, 2, 8, 96});
  sent.order = draw_order(input, sent.shape.size());
  sent.cuda_lanes = input.any<uint8_t>();
  return sent;
}

Message draw_message(Input &input) {
  Message message{input.one_in(2) ? Kind::describe : static_cast<Kind>(input.between(0, 20)), input.any<uint32_t>()};
  if (message.kind == Kind::describe) {
    message.slots = {input.any<uint32_t>(), input.any<uint32_t>(), input.any<uint64_t>()};
    for (int64_t i = input.between(0, 3); i > 0; i--)
      message.descriptions.push_back(draw_description(input));
    return message;
  }
  if (message.kind == Kind::accept) {
    for (int64_t i = input.between(0, 3); i > 0; i--) {
      Cut &cut = message.cuts.emplace_back(Cut{draw_count(input), draw_extents(input), {}, input.one_in(2)});
      cut.order = draw_order(input, cut.piece.size());
    }
    return message;
  }
  if (input.one_in(2)) {
    message.number = input.edge();
    for (Bytes32 *field : {&message.nonce, &message.public_key, &message.proof})
      field->fill(input.any<uint8_t>());
  }
  if (input.one_in(2))
    message.bytes.assign(input.one_in(2) ? input.edge() & 0x1ffff : input.between(0, 420), input.any<char>());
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

// Nothing if the sender would not take the receiver's piece.
std::optional<Run> cut(Input &input, const Description &sent, size_t first) {
  const Shape &shape = sent.shape;
  Run run{first, sent.dtype, shape, {sent.count, {}, draw_order(input, shape.size())}};
  Shape &piece = run.cut.piece = choose_piece(sent, run.cut.order);
  require(is_valid_piece(sent, piece) || std::ranges::max(sent.alignments) > 1);
  // The receiver chooses the piece, so the sender must check any.
  if (!piece.empty() && input.one_in(2))
    piece[input.index(piece.size())] = std::max<int64_t>(input.edge(), 1);
  if (!is_valid_piece(sent, piece))
    return std::nullopt;
  require((run.region_count() == 0) == is_empty(shape));
  if (run.region_count() == 0)
    return run;
  const Region last = run.region(run.region_count() - 1);
  for (size_t i = 0; i < shape.size(); i++)
    require(last.origin[i] + last.shape[i] == shape[i] && last.origin[i] % sent.alignments[i] == 0);
  return run;
}

void check_chunks(Input &input, const std::vector<Description> &described) {
  std::vector<Run> runs;
  size_t count = 0;
  for (const Description &sent : described) {
    const std::optional<Run> run = cut(input, sent, count);
    if (!run)
      return;
    runs.push_back(*run);
    count += sent.count;
  }
  require(count <= max_batch_tensors);
  const std::optional<Chunk> chunk = Chunks(runs).next();
  if (!chunk)
    return require(std::ranges::all_of(described, is_empty, &Description::shape));
  int64_t bytes = 0;
  for (const Pieces &pieces : chunk->pieces) {
    const Run &run = runs[pieces.run];
    require(pieces.bytes_each > 0 && pieces.first >= run.first &&
            pieces.first + pieces.count <= run.first + run.cut.count);
    bytes += pieces.bytes_each * static_cast<int64_t>(pieces.count);
  }
  require(bytes == chunk->bytes && bytes <= max_chunk_bytes);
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
  if (parsed->message.kind == Kind::describe)
    check_chunks(input, parsed->message.descriptions);
  return true;
}

} // namespace fuzz
