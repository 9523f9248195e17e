// The pure parts: messages, and how tensors are cut and packed.
#include "error.hpp"
#include "key_exchange.hpp"
#include "operand.hpp"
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
      {"offer", {Kind::offer, 7, dtype("float32"), {3, int64_t{1} << 32}, {1, 1}}},
      {"offer with lanes", {Kind::offer, 8, dtype("int4", 3), {5}, {2, 2}}},
      {"offer of a scalar", {Kind::offer, 9, dtype("bfloat16")}},
      {"withdraw", {Kind::withdraw, 7}},
      {"accept", {.kind = Kind::accept, .serial = 7, .shape = {1, 1 << 19}}},
      {"refuse", {.kind = Kind::refuse, .serial = 7, .number = DLF_ERROR_INVALID_ARGUMENT, .bytes = "no"}},
      {"confirm", {Kind::confirm, 7}},
      {"sent", {Kind::sent, 7}},
      {"done", {Kind::done, 7}},
      {"bye", {Kind::bye}}};
  REQUIRE(recorded().size() == meanings.size());
  for (const auto &[name, bytes] : recorded()) {
    INFO(name);
    const ucx::Message &meant = meanings.at(name), read = ucx::parse(bytes).value().message;
    CHECK((read.kind == meant.kind && read.serial == meant.serial && read.dtype == meant.dtype &&
           read.shape == meant.shape && read.alignments == meant.alignments && read.number == meant.number &&
           read.nonce == meant.nonce && read.public_key == meant.public_key && read.proof == meant.proof &&
           read.bytes == meant.bytes));
    CHECK(ucx::encode(meant) == bytes);
    for (size_t size = 0; size < bytes.size(); size++)
      CHECK(!ucx::parse(std::span(bytes).first(size)));
  }
}

TEST_CASE("Every field of a message is checked") {
  const auto offer = [](DLDataType type, const Shape &shape, const Shape &alignments) {
    return ucx::encode({Kind::offer, 1, type, shape, alignments});
  };
  const DLDataType byte = dtype("uint8");
  const int64_t limit = int64_t{1} << 56;
  const std::vector<std::pair<Bytes, Outcome>> cases{
      {from_hex("47"), disconnected("not of dlferry's protocol")},
      {from_hex("444c4655 0100 0100 00000000 06000000 736563726574"), unsupported("upgrade dlferry")},
      {from_hex("444c4655 0300 6300 00000000 ffffffff"), unsupported("version 3")},
      {from_hex("444c4655 0200 6300 00000000 00000000"), disconnected("unknown kind 99")},
      {from_hex("444c4655 0200 0600 00000000 ffffffff"), disconnected("announces 4294967295 bytes")},
      {from_hex("444c4655 0200 0100 00000000 41000000"), disconnected("the limit is 64")},
      {from_hex("444c4655 0200 0100 00000000 01000000 00"), disconnected("too short")},
      {from_hex("444c4655 0200 0e00 00000000 01000000"), disconnected("the limit is 0")},
      {from_hex("444c4655 0200 0c00 00000000 01000002"), disconnected("the limit is 33554432")},
      {from_hex("444c4655 0200 0600 00000000 08000000 02200100 01000000"), disconnected("too short")},
      {from_hex("444c4655 0200 0600 00000000 08000000 02200100 41000000"), disconnected("65 axes")},
      {from_hex("444c4655 0200 0a00 00000000 01000000 01"), disconnected("too short")},
      {ucx::encode({.kind = Kind::accept, .shape = {0}}), disconnected("the extent 0")},
      {offer({kDLInt, 0, 1}, {}, {}), disconnected("0 bits")},
      {offer({kDLInt, 8, 0}, {}, {}), disconnected("0 lanes")},
      {offer(byte, {-1}, {1}), disconnected("the extent -1")},
      {offer(byte, {limit}, {1}), success},
      {offer(byte, {limit + 1}, {1}), disconnected("2^56")},
      {offer(dtype("int16"), {limit}, {1}), disconnected("2^56")},
      {offer(byte, {limit, limit}, {1, 1}), disconnected("2^56")},
      {offer(byte, {INT64_MAX, INT64_MAX, 0}, {1, 1, 1}), success},
      {offer(dtype("int8", 2), Shape(64, 1), Shape(65, 1)), success},
      {offer(byte, {2}, {}), disconnected("one alignment for each axis")},
      {offer(byte, {2}, {0}), disconnected("the alignment 0")},
      {offer(byte, {2}, {3}), disconnected("the alignment 3")},
      {offer(byte, {2}, {16}), disconnected("the alignment 16")}};
  for (const auto &[bytes, expected] : cases)
    CHECK(parsing(bytes) == expected);
}

TEST_CASE("A sender takes only chunks that it can name and hold") {
  CHECK(ucx::is_valid_chunk({9, 9}, {2, 1}, 4, {4, 9}));
  CHECK(ucx::is_valid_chunk({9, 9}, {2, 2}, 4, {9, 9}));
  CHECK(!ucx::is_valid_chunk({9, 9}, {2, 1}, 4, {3, 9}));
  CHECK(!ucx::is_valid_chunk({9, 9}, {1, 1}, 4, {9, 10}));
  CHECK(!ucx::is_valid_chunk({9, 9}, {1, 1}, 4, {9}));
  CHECK(!ucx::is_valid_chunk({1 << 30}, {1}, 8, {ucx::max_chunk_bytes + 1}));
}

TEST_CASE("Any layout and type survives chunks of any size") {
  Generator random(2);
  int64_t in_place = 0, packed = 0;
  for (int round = 0; round < rounds(1500); round++) {
    const Transfer transfer = random.transfer(Memory::pageable, Memory::pageable, random.shape(300));
    const Expected expected(transfer);
    dlf_options receiving = default_options;
    receiving.flags = transfer.flags;
    const auto src = ucx::Operand::source(transfer.src.get(), transfer.options());
    const auto dst = ucx::Operand::destination(*transfer.dst.get(), receiving, src.wire());
    Shape alignments = src.alignments();
    std::ranges::transform(alignments, dst.alignments(), alignments.begin(), std::ranges::max);
    const int bits = src.wire().dtype.bits;
    const ucx::Chunks chunks(src.shape(), ucx::chunk_shape(src.shape(), alignments, bits, random.between(1, 100)));
    for (int64_t i = 0; i < chunks.count(); i++) {
      const ucx::Region region = chunks[i];
      Bytes slot(region.bytes(bits), 0xff);
      void *const from = src.dense_address(region), *const to = dst.dense_address(region);
      from ? void(std::memcpy(slot.data(), from, slot.size())) : src.pack(region, slot.data());
      if (const int64_t used = region.bits(bits) % 8; used && slot.back() >> used)
        FAIL("spare bits are set");
      to ? void(std::memcpy(to, slot.data(), slot.size())) : dst.unpack(region, slot.data());
      (from ? in_place : packed)++;
    }
    if (const std::string mismatch = expected.mismatch(); !mismatch.empty())
      FAIL(transfer << mismatch);
  }
  CHECK((in_place > 0 && packed > 0));
}

TEST_CASE("Every chunk of a dense tensor goes as it is") {
  const Operand whole(Memory::pageable, dense(dtype("float16"), {3, 50, 7}));
  const auto src = ucx::Operand::source(whole.get(), default_options);
  const ucx::Chunks chunks(src.shape(), ucx::chunk_shape(src.shape(), src.alignments(), 16, 100));
  const char *next = static_cast<const char *>(whole->data) + whole->byte_offset;
  for (int64_t i = 0; i < chunks.count(); next += chunks[i++].bytes(16))
    CHECK(src.dense_address(chunks[i]) == static_cast<const void *>(next));
  CHECK(chunks.count() == 3 * 8);
}
