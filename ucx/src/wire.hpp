// Encodes and parses the messages that two peers exchange, as docs/ucx.md lays them out. Does no I/O.
#pragma once
#include <dlpack/dlpack.h>

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace dlf::ucx {

using Shape = std::vector<int64_t>;
// The axes of a tensor, from the slowest in memory to the fastest. A row-major tensor has 0, 1, 2 and so on.
using Order = std::vector<uint8_t>;
using Bytes32 = std::array<uint8_t, 32>;

constexpr uint16_t wire_version = 2;
constexpr size_t header_bytes = 16, max_reason_bytes = 400, max_address_bytes = 65536;
// Four slots of this size, and dlferry's own staging, stay below 256 MiB.
constexpr int64_t max_chunk_bytes = int64_t{32} << 20;
// No message has a larger body, and none of a handshake's has more than the second.
constexpr size_t max_body_bytes = max_chunk_bytes, max_handshake_body_bytes = 8 + max_address_bytes;
constexpr size_t max_batch_tensors = size_t{1} << 20;

inline bool same_type(DLDataType a, DLDataType b) { return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes; }

enum class Kind : uint16_t {
  // The handshake.
  hello = 1,
  challenge,
  response,
  admit,
  address,
  // A transfer.
  offer,
  withdraw,
  query,
  renew,
  ready,
  describe,
  accept,
  chunk,
  sent,
  done,
  // Either.
  refuse,
  bye,
  filled,  // in place of a chunk, where it lies in a shared slot
  emptied, // the sender may reuse its oldest slot
};

// The bits of Message::number in a response and an admit. A peer ignores bits that it does not know, so a later release
// can announce new kinds of message here.
constexpr uint64_t feature_ucx_tcp_only = 1; // this side lets UCX use no transport but TCP

// Ways in which UCX can move CUDA memory without copying it: see cuda_lanes.hpp.
constexpr uint8_t lane_cuda_ipc = 1, lane_gpu_rdma = 2;

// What the sender says of some neighbouring tensors of its batch, which are all alike.
struct Description {
  uint32_t count = 1;
  DLDataType dtype{};
  Shape shape{};
  Shape alignments{};     // see chunks.hpp
  Order order{};          // in the sender's memory
  uint8_t cuda_lanes = 0; // that could read them where they are
};

// How the receiver wants some neighbouring tensors cut into pieces. They all have one description.
struct Cut {
  uint32_t count = 1;
  Shape piece{};
  Order order{};             // of the pieces, and of the elements within each
  bool on_cuda_lane = false; // both sides give UCX their CUDA memory as it is
};

// How a receiver on the same machine finds the sender's SharedSlots. A key of 0 says that there are none.
struct SlotsName {
  uint32_t process = 0, descriptor = 0;
  uint64_t key = 0;

  bool operator==(const SlotsName &) const = default;
};

// Bits of Message::number.
constexpr uint64_t describe_all_dense = 1;  // each tensor is one range of host memory that needs no conversion
constexpr uint64_t describe_may_splice = 2; // the sender's socket is_unpaced_loopback
constexpr uint64_t accept_shared_slots = 1;
constexpr uint64_t accept_spliced_slots = 2; // the receiver answers each chunk with "emptied"

// A field is used only by the kinds that its comment names.
struct Message {
  Kind kind;
  uint32_t serial = 0;                     // every message about an offer: that offer's number
  std::vector<Description> descriptions{}; // describe
  std::vector<Cut> cuts{};                 // accept
  SlotsName slots{};                       // describe
  // response, admit, describe, accept: bits; address: a UCX tag; refuse: a DLF_ERROR_*; chunk: the body's size
  uint64_t number = 0;
  Bytes32 nonce{};      // hello
  Bytes32 public_key{}; // hello, challenge
  Bytes32 proof{};      // challenge, response
  std::string bytes{};  // address: of a UCX worker, or empty to do without UCX; refuse: the reason
};

struct Parsed {
  Message message;
  size_t size;
};

// Returns the message that `bytes` start with, or nothing if it is incomplete. Throws as soon as they cannot be a valid
// message: DLF_ERROR_UNSUPPORTED for another version, and otherwise DLF_ERROR_DISCONNECTED.
//
// Parsing and encoding a chunk cover only its header. Its body goes straight between the socket and the tensor.
std::optional<Parsed> parse(std::span<const uint8_t> bytes, size_t body_limit = max_body_bytes);

// The size of one description in a "describe". A cut is smaller.
constexpr size_t description_bytes(size_t ndim) { return 10 + 17 * ndim; }

std::vector<uint8_t> encode(const Message &message);
std::array<uint8_t, header_bytes> encode_header(Kind kind, uint32_t serial, uint32_t body_bytes) noexcept;

} // namespace dlf::ucx
