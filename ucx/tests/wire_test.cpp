// The pure parts: messages, and how tensors are cut and packed.
#include "batch.hpp"
#include "cuda_lanes.hpp"
#include "key_exchange.hpp"
#include "rig.hpp"
#include "support/generator.hpp"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <numeric>

using namespace suite;
namespace ucx = dlf::ucx;
using ucx::Kind;

namespace {

// Every later release must read these.
std::map<std::string, Bytes> recorded() {
  std::map<std::string, Bytes> messages;
  std::ifstream file(RECORDED_MESSAGES);
  for (std::string name, hex; std::getline(file, name, '\t') && std::getline(file, hex);)
    messages[name] = from_hex(hex);
  return messages;
}

ucx::Bytes32 counting_from(uint8_t first) {
  ucx::Bytes32 bytes;
  std::iota(bytes.begin(), bytes.end(), first);
  return bytes;
}

Outcome parsing(const Bytes &bytes) {
  try {
    return ucx::parse(bytes) ? success : Outcome{-1, "incomplete"};
  } catch (const ucx::Error &error) {
    return {error.code, error.what()};
  }
}

std::unique_ptr<ucx::Batch> batch_of(ucx::Direction direction, const dlf_tensor *tensor, const dlf_options &options) {
  auto batch = std::make_unique<ucx::Batch>(ucx::Options(&options, direction, 1));
  batch->set_tensors({&tensor, 1});
  return batch;
}

// Does what two peers would, but with pieces of a few bytes.
void in_small_pieces(Generator &random, const dlf_tensor *dst, const dlf_options &receiving, const dlf_tensor *src,
                     const dlf_options &sending) {
  const auto sender = batch_of(ucx::Direction::send, src, sending),
             receiver = batch_of(ucx::Direction::receive, dst, receiving);
  const std::vector<ucx::Description> described = sender->describe(0);
  sender->follow(receiver->choose_cuts(described, 0, random.between(1, 100)), described);
  for (ucx::Chunks chunks = sender->chunks(); const std::optional<ucx::Chunk> shared = chunks.next();)
    for (const ucx::Pieces &piece : shared->pieces) {
      const ucx::Chunk chunk{{piece}, piece.bytes_each};
      Bytes slot(chunk.bytes, 0xff);
      if (const std::optional<ucx::Buffer> from = sender->in_place(chunk, false))
        std::memcpy(slot.data(), from->spans[0].iov_base, slot.size());
      else
        sender->copy(chunk, slot.data(), 0);
      if (const int64_t used = piece.region.bits(described[0].dtype) % 8; used && slot.back() >> used)
        FAIL("spare bits are set");
      if (const std::optional<ucx::Buffer> to = receiver->in_place(chunk, true))
        std::memcpy(to->spans[0].iov_base, slot.data(), slot.size());
      else
        receiver->copy(chunk, slot.data(), 0);
    }
}

} // namespace

TEST_CASE("Recorded bytes are read and written as in version 2") {
  const ucx::Bytes32 nonce = counting_from(0);
  const ucx::KeyExchange client(ucx::Role::client, "secret", nonce, counting_from(32));
  const ucx::KeyExchange server(ucx::Role::server, "secret", nonce, counting_from(64));
  const ucx::Proofs client_proofs = client.proofs(server.public_key()),
                    server_proofs = server.proofs(client.public_key());
  CHECK((client_proofs.matches(server_proofs.ours) && server_proofs.matches(client_proofs.ours)));
  const std::map<std::string, ucx::Message> meanings{
      {"hello", {.kind = Kind::hello, .nonce = nonce, .public_key = client.public_key()}},
      {"challenge", {.kind = Kind::challenge, .public_key = server.public_key(), .proof = server_proofs.ours}},
      {"response", {.kind = Kind::response, .number = ucx::feature_ucx_tcp_only, .proof = client_proofs.ours}},
      {"admit", {Kind::admit}},
      {"empty address", {Kind::address}},
      {"query", {Kind::query, 7}},
      {"renew", {Kind::renew, 7}},
      {"chunk header", {.kind = Kind::chunk, .serial = 7, .number = 2 << 20}},
      {"address", {.kind = Kind::address, .number = 0x0123456789abcdef, .bytes = "ucx"}},
      {"offer", {Kind::offer, 7}},
      {"ready", {Kind::ready, 7}},
      {"describe",
       {Kind::describe,
        7,
        {{1, dtype("float32"), {3, int64_t{1} << 32}, {1, 32}, {1, 0}, ucx::lane_cuda_ipc}},
        {},
        {12345, 5, 0x0123456789abcdef},
        ucx::describe_all_dense}},
      {"describe a batch", {Kind::describe, 8, {{100000, dtype("int4", 3), {5}, {2}, {0}}, {1, dtype("bfloat16")}}}},
      {"describe an empty batch", {Kind::describe, 9}},
      {"accept a batch",
       {.kind = Kind::accept, .serial = 8, .cuts = {{100000, {5}, {0}}, {1}}, .number = ucx::accept_shared_slots}},
      {"describe with splicing", {.kind = Kind::describe, .serial = 10, .number = ucx::describe_may_splice}},
      {"accept with splicing", {.kind = Kind::accept, .serial = 10, .number = ucx::accept_spliced_slots}},
      {"withdraw", {Kind::withdraw, 7}},
      {"accept", {.kind = Kind::accept, .serial = 7, .cuts = {{1, {3, 1 << 17}, {1, 0}, true}}}},
      {"refuse", {.kind = Kind::refuse, .serial = 7, .number = DLF_ERROR_INVALID_ARGUMENT, .bytes = "no"}},
      {"sent", {Kind::sent, 7}},
      {"done", {Kind::done, 7}},
      {"filled", {Kind::filled, 7}},
      {"emptied", {Kind::emptied, 7}},
      {"bye", {Kind::bye}}};
  REQUIRE(recorded().size() == meanings.size());
  for (const auto &[name, bytes] : recorded()) {
    INFO(name);
    CHECK(ucx::encode(meanings.at(name)) == bytes);
    CHECK(ucx::encode(ucx::parse(bytes).value().message) == bytes);
    for (size_t size = 0; size < bytes.size(); size++)
      CHECK(!ucx::parse(std::span(bytes).first(size)));
  }
}

TEST_CASE("Every field of a message is checked") {
  const auto offer = [](DLDataType type, const Shape &shape, const Shape &alignments) {
    ucx::Order order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    return ucx::encode({Kind::describe, 1, {{1, type, shape, alignments, order}}});
  };
  const auto accept = [](const std::vector<ucx::Cut> &cuts) {
    return ucx::encode({.kind = Kind::accept, .cuts = cuts});
  };
  const auto with_last_byte = [](Bytes bytes, uint8_t last) { return bytes.back() = last, bytes; };
  const DLDataType byte = dtype("uint8");
  const int64_t limit = int64_t{1} << 56;
  const std::vector<std::pair<Bytes, Outcome>> cases{
      {from_hex("47"), disconnected("not of dlferry's protocol")},
      {from_hex("444c4655 0100 0100 00000000 06000000 736563726574"), unsupported("upgrade dlferry")},
      {from_hex("444c4655 0300 6300 00000000 ffffffff"), unsupported("version 3")},
      {from_hex("444c4655 0200 6300 00000000 00000000"), disconnected("unknown kind 99")},
      {from_hex("444c4655 0200 0b00 00000000 ffffffff"), disconnected("announces 4294967295 bytes")},
      {from_hex("444c4655 0200 0100 00000000 41000000"), disconnected("the limit is 64")},
      {from_hex("444c4655 0200 0100 00000000 01000000 00"), disconnected("too short")},
      {from_hex("444c4655 0200 0e00 00000000 01000000"), disconnected("the limit is 0")},
      {from_hex("444c4655 0200 0d00 00000000 01000002"), disconnected("the limit is 33554432")},
      {with_last_byte(offer(byte, {}, {}), 1), disconnected("too short")},
      {with_last_byte(offer(byte, {}, {}), 65), disconnected("65 axes")},
      {from_hex("444c4655 0200 0c00 00000000 01000000 01"), disconnected("too short")},
      {from_hex("444c4655 0200 0c00 00000000 0e000000 0000000000000000 01000000 02 00"), disconnected("the flag 2")},
      {accept({{1, {0}, {0}}}), disconnected("the extent 0")},
      {accept({{1, {1}, {1}}}), disconnected("each axis once")},
      {accept({{1, {1, 1}, {0, 0}}}), disconnected("each axis once")},
      {accept({{0}}), disconnected("0 tensors")},
      {accept({{1 << 20}}), success},
      {accept({{1 << 20}, {1}}), disconnected("more than 1048576 tensors")},
      {ucx::encode({Kind::describe, 1, {{UINT32_MAX, byte}}}), disconnected("more than 1048576 tensors")},
      {offer({kDLInt, 0, 1}, {}, {}), disconnected("0 bits")},
      {offer({kDLInt, 8, 0}, {}, {}), disconnected("0 lanes")},
      {offer(byte, {-1}, {1}), disconnected("the extent -1")},
      {offer(byte, {limit}, {1}), success},
      {offer(byte, {limit + 1}, {1}), disconnected("2^56")},
      {offer(dtype("int16"), {limit}, {1}), disconnected("2^56")},
      {offer(byte, {limit, limit}, {1, 1}), disconnected("2^56")},
      {offer(byte, {INT64_MAX, INT64_MAX, 0}, {1, 1, 1}), success},
      {offer(dtype("int8", 2), Shape(64, 1), Shape(64, 1)), success},
      {offer(byte, {2}, {}), disconnected("too short")},
      {offer(byte, {2}, {0}), disconnected("the alignment 0")}};
  for (const auto &[bytes, expected] : cases)
    CHECK(parsing(bytes) == expected);
}

TEST_CASE("A sender takes only pieces that it can name and hold") {
  const auto takes = [](const Shape &shape, const Shape &alignments, const Shape &piece) {
    return ucx::is_valid_piece({1, dtype("int8"), shape, alignments}, piece);
  };
  CHECK(takes({9, 9}, {2, 1}, {4, 9}));
  CHECK(takes({9, 9}, {2, 2}, {9, 9}));
  CHECK(!takes({9, 9}, {2, 1}, {3, 9}));
  CHECK(!takes({9, 9}, {1, 1}, {9, 10}));
  CHECK(!takes({9, 9}, {1, 1}, {9}));
  CHECK(!takes({1 << 30}, {1}, {ucx::max_chunk_bytes + 1}));
}

TEST_CASE("A piece is long runs in the memory of both sides") {
  const ucx::Order rows{0, 1}, columns{1, 0};
  const auto piece = [](const Shape &shape, const ucx::Order &senders, const ucx::Order &receivers) {
    return ucx::choose_piece({1, dtype("uint8"), shape, {1, 1}, senders}, receivers);
  };
  CHECK(piece({64, 4000000}, columns, rows) == Shape{64, 32704});
  CHECK(piece({4000000, 64}, rows, columns) == Shape{32704, 64});
  CHECK(piece({4000000, 64}, columns, rows) == Shape{32768, 64});
  CHECK(piece({64, 4000000}, rows, rows) == Shape{1, 2 << 20});
  CHECK(piece({1 << 20, 1 << 20}, columns, rows) == Shape{256, 8128});
}

TEST_CASE("Small pieces share chunks as in version 2") {
  const auto vectors = [](size_t first, uint32_t count, int64_t bytes) {
    return ucx::Run{first, dtype("uint8"), {bytes}, {count, {std::clamp<int64_t>(bytes, 1, 2 << 20)}, {0}}};
  };
  const std::vector runs{vectors(0, 600, 4096),           vectors(600, 3, 0),
                         vectors(603, 5000, 3),           vectors(5603, 2, 256 << 10),
                         vectors(5605, 1, (2 << 20) + 5), vectors(5606, 1, 7)};
  Shape sizes;
  for (ucx::Chunks chunks(runs); const std::optional<ucx::Chunk> chunk = chunks.next();)
    sizes.push_back(chunk->bytes);
  CHECK(sizes == Shape{2 << 20, 88 * 4096 + 4008 * 3, 992 * 3, 256 << 10, 256 << 10, 2 << 20, 5 + 7});
}

TEST_CASE("Any layout, type, index and factor survives pieces of any size") {
  Generator random(2);
  for (int round = 0; round < rounds(1500); round++) {
    const Transfer transfer = random_transfer(random, Memory::pageable, Memory::pageable, 300);
    const Expected expected(transfer);
    const auto [sending, receiving] = shared_out(random, transfer);
    in_small_pieces(random, transfer.dst.get(), receiving, transfer.src.get(), sending);
    if (const std::string mismatch = expected.mismatch(); !mismatch.empty())
      FAIL(transfer << mismatch);
  }
}

// The reference is a copy of the whole tensor, which has its own tests.
TEST_CASE("Blocks are quantised and restored on either side, in pieces of any size") {
  Generator random(3);
  for (int round = 0; round < rounds(300); round++) {
    const bool quantises = random.one_in(2), on_sender = random.one_in(2), indexed = random.one_in(2);
    const DLDataType narrow = random.pick({dtype("int8"), dtype("int4"), dtype("float4_e2m1fn", 2)});
    const Shape shape{random.between(1, 9), random.between(1, 9), 2 * random.between(1, 20)};
    Shape block{indexed ? 1 : random.pick({-1, 1, 2}), random.pick({-1, 1, 3}), random.pick({-1, 2, 8})}, blocks;
    for (size_t i = 0; i < 3; i++)
      blocks.push_back(block[i] < 0 ? 1 : (shape[i] + block[i] - 1) / block[i]);
    const Shape packed{shape[0], shape[1], shape[2] / narrow.lanes};
    const Operand wide(Memory::pageable, random.layout(dtype("float32"), shape, false)),
        values(Memory::pageable, random.layout(narrow, packed, false)),
        scales(Memory::pageable, random.layout(dtype("float32"), blocks, false));
    const std::vector<int32_t> slices = random.permutation(shape[0]);
    const Operand index(Memory::pageable, dense(dtype("int32"), {shape[0]}), {slices.begin(), slices.end()});
    random.fill(wide);
    random.fill(scales);
    const Operand &dst = quantises ? values : wide, &src = quantises ? wide : values;
    dlf_options whole = default_options, plain = default_options;
    whole.block_count = 3;
    whole.block = block.data();
    (quantises ? whole.scale_out : whole.scale) = scales.get();
    if (indexed)
      (on_sender ? whole.src_index : whole.dst_index) = index.get();

    const Bytes dst_before = dst.bytes(), scales_before = scales.bytes();
    must(dlf_copy(dst.get(), src.get(), &whole, nullptr));
    const Bytes dst_after = dst.bytes(), scales_after = scales.bytes();
    dst.set_bytes(dst_before);
    scales.set_bytes(scales_before);
    if (on_sender)
      whole.dtype = dst->dtype;
    INFO(dst << src << scales << "quantises " << quantises << ", on the sender " << on_sender << ", indexed "
             << indexed);
    in_small_pieces(random, dst.get(), on_sender ? plain : whole, src.get(), on_sender ? whole : plain);
    REQUIRE((dst.bytes() == dst_after && scales.bytes() == scales_after));
  }
}

TEST_CASE("Tensors that have one order on both sides cross as they are") {
  const Layout layout = strided(dtype("float16"), {3, 700, 900}, {700, 1, 2100});
  const Operand src(Memory::pageable, layout), dst(Memory::pageable, layout);
  const auto sender = batch_of(ucx::Direction::send, src.get(), default_options),
             receiver = batch_of(ucx::Direction::receive, dst.get(), default_options);
  const std::vector<ucx::Description> described = sender->describe(0);
  sender->follow(receiver->choose_cuts(described, 0), described);
  for (const auto &[batch, tensor] : {std::pair{sender.get(), src}, {receiver.get(), dst}}) {
    const char *const first = static_cast<const char *>(tensor->data) + tensor->byte_offset, *next = first;
    for (ucx::Chunks chunks = batch->chunks(); const auto chunk = chunks.next(); next += chunk->bytes)
      CHECK(batch->in_place(*chunk, false).value().spans[0].iov_base == static_cast<const void *>(next));
    CHECK(next - first == 3 * 700 * 900 * 2);
  }
}

TEST_CASE("Only CUDA IPC, and RDMA that may read a GPU, are lanes for CUDA memory") {
  CHECK(ucx::cuda_lane_of_transport("cuda_ipc", false) == ucx::lane_cuda_ipc);
  CHECK(ucx::cuda_lane_of_transport("rc_mlx5", true) == ucx::lane_gpu_rdma);
  CHECK(ucx::cuda_lane_of_transport("rc_mlx5", false) == 0);
  for (const char *name : {"cuda_copy", "cma", "posix", "tcp", "ud_mlx5"})
    CHECK(ucx::cuda_lane_of_transport(name, true) == 0);
}

TEST_CASE("CUDA memory is given to UCX only if a lane suits both sides", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const Layout rows = dense(dtype("int8"), {512, 1024});
  const auto is_direct = [&](const Operand &dst, const Operand &src, uint8_t lanes) {
    const auto sender = batch_of(ucx::Direction::send, src.get(), default_options),
               receiver = batch_of(ucx::Direction::receive, dst.get(), default_options);
    const std::vector<ucx::Description> described = sender->describe(lanes);
    sender->follow(receiver->choose_cuts(described, lanes), described);
    const auto gives_cuda = [](const ucx::Batch &batch) {
      const std::optional<ucx::Buffer> buffer = batch.in_place(batch.chunks().next().value(), false);
      return buffer && buffer->memory == kDLCUDA;
    };
    CHECK(gives_cuda(*sender) == gives_cuda(*receiver));
    return gives_cuda(*sender);
  };
  const Operand shareable(Memory::device, rows), other(Memory::device, rows);
  CHECK(is_direct(other, shareable, ucx::lane_cuda_ipc));
  CHECK(!is_direct(other, shareable, 0));
  for (const Operand &unsuitable :
       {Operand(Memory::pageable, rows), Operand(Memory::managed, rows), Operand(Memory::device_pool, rows),
        Operand(Memory::device, dense(dtype("int16"), rows.shape)),
        Operand(Memory::device, strided(rows.dtype, rows.shape, {1, 512}))}) {
    INFO(unsuitable);
    CHECK(!is_direct(unsuitable, shareable, ucx::lane_cuda_ipc));
    CHECK(!is_direct(shareable, unsuitable, ucx::lane_cuda_ipc));
  }
}
