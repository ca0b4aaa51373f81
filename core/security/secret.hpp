// Randomness and authorisation keys, on libsodium.
#pragma once

#include <array>
#include <initializer_list>
#include <string_view>

#include "core/base/bytes.hpp"

namespace netshm {

/// An unguessable number, never 0. Only a process's first call enters the kernel.
uint64_t random_word();

/// A 128-bit keyed hash.
struct Signature {
  std::array<uint64_t, 2> words{};

  /// Takes the same time wherever the two differ, so that a forger learns nothing from it.
  bool operator==(const Signature& other) const;
};

/// A key for signing. Endpoints without an authorisation key all use the empty secret.
class Secret {
 public:
  Secret() = default;
  /// From a key of any length; an empty one gives the empty secret.
  explicit Secret(Bytes key);
  static Secret from_text(std::string_view key) { return Secret(bytes_at(key.data(), key.size())); }
  static Secret random();

  bool operator==(const Secret&) const = default;
  bool empty() const { return key_ == Key{}; }
  Signature sign(std::initializer_list<Bytes> parts) const;
  /// A key for another purpose. No signature of the same parts tells anything about it.
  Secret derive(std::initializer_list<Bytes> parts) const;

 private:
  friend class Aead;
  void hash(std::initializer_list<Bytes> parts, void* out, size_t size) const;

  using Key = std::array<unsigned char, 32>;
  Key key_{};
};

}  // namespace netshm
