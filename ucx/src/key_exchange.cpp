#include "key_exchange.hpp"

#include "error.hpp"

#include <sodium.h>

namespace dlf::ucx {
namespace {

static_assert(crypto_core_ristretto255_BYTES == sizeof(Bytes32) &&
              crypto_core_ristretto255_SCALARBYTES == sizeof(Bytes32));

void start_sodium() {
  if (sodium_init() < 0)
    throw Error(DLF_ERROR_UNAVAILABLE, "libsodium cannot start");
}

// Keyed BLAKE2b of the parts, one after another.
template <size_t Size, class... Parts> std::array<uint8_t, Size> hash(const Bytes32 &key, const Parts &...parts) {
  crypto_generichash_state state;
  crypto_generichash_init(&state, key.data(), key.size(), Size);
  (crypto_generichash_update(&state, reinterpret_cast<const uint8_t *>(parts.data()), parts.size()), ...);
  std::array<uint8_t, Size> digest;
  crypto_generichash_final(&state, digest.data(), Size);
  return digest;
}

} // namespace

bool Proofs::matches(const Bytes32 &from_peer) const {
  return crypto_verify_32(from_peer.data(), expected_from_peer.data()) == 0;
}

Bytes32 random_nonce() {
  start_sodium();
  Bytes32 nonce;
  randombytes_buf(nonce.data(), nonce.size());
  return nonce;
}

Bytes32 random_scalar() {
  start_sodium();
  Bytes32 scalar;
  crypto_core_ristretto255_scalar_random(scalar.data());
  return scalar;
}

KeyExchange::KeyExchange(Role role, std::string_view token, const Bytes32 &nonce, const Bytes32 &secret)
    : role_(role), nonce_(nonce), secret_(secret) {
  const auto seed = hash<crypto_core_ristretto255_HASHBYTES>(nonce, std::string_view("dlferry generator"), token);
  Bytes32 generator;
  crypto_core_ristretto255_from_hash(generator.data(), seed.data());
  if (crypto_scalarmult_ristretto255(public_key_.data(), secret_.data(), generator.data()) != 0)
    throw Error(DLF_ERROR_INTERNAL, "libsodium cannot make a public key");
}

KeyExchange::~KeyExchange() { sodium_memzero(secret_.data(), secret_.size()); }

Proofs KeyExchange::proofs(const Bytes32 &peer_key) const {
  Bytes32 shared;
  if (crypto_scalarmult_ristretto255(shared.data(), secret_.data(), peer_key.data()) != 0)
    fail_protocol("an invalid public key");
  const bool is_client = role_ == Role::client;
  const auto proof = [&](std::string_view label) {
    return hash<32>(shared, label, nonce_, is_client ? public_key_ : peer_key, is_client ? peer_key : public_key_);
  };
  // The labels differ so that a proof cannot be sent back to the side that made it.
  const Bytes32 client = proof("dlferry client"), server = proof("dlferry server");
  return is_client ? Proofs{client, server} : Proofs{server, client};
}

} // namespace dlf::ucx
