// Lets two peers prove to each other that they know the same token, without revealing anything about it.
//
// A keyed hash of a nonce would not do: whoever received one could test guesses of the token offline. This is a
// password-authenticated key exchange in the manner of CPace, on libsodium's ristretto255 and BLAKE2b. It is
// Diffie-Hellman with a generator that is derived from the token, so an impostor can test one guess per connection.
#pragma once
#include "wire.hpp"

#include <string_view>

namespace dlf::ucx {

enum class Role : uint8_t { client, server };

struct Proofs {
  Bytes32 ours, expected_from_peer;

  // Compares in constant time.
  bool matches(const Bytes32 &from_peer) const;
};

Bytes32 random_nonce();
Bytes32 random_scalar();

class KeyExchange {
public:
  // The client chooses `nonce`. `secret` must be fresh for each connection; only tests pass one.
  KeyExchange(Role role, std::string_view token, const Bytes32 &nonce, const Bytes32 &secret = random_scalar());
  KeyExchange(const KeyExchange &) = delete;
  ~KeyExchange();

  const Bytes32 &public_key() const { return public_key_; }
  // Throws if `peer_key` is not a valid element of the group, or is the identity.
  Proofs proofs(const Bytes32 &peer_key) const;

private:
  Role role_;
  Bytes32 nonce_, secret_, public_key_{};
};

} // namespace dlf::ucx
