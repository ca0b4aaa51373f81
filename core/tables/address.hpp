#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "core/security/token.hpp"

namespace netshm {

/// An endpoint's name. Its bytes say where the endpoint is, and are normalised so that equal places
/// have equal bytes. Only the bytes are compared, hashed, printed and sent. The token (see
/// core/security/token.hpp) is kept beside them, although fi_getname gives both as one.
class Address {
 public:
  static constexpr size_t kCapacity = 95;

  Address() = default;
  /// At most kCapacity bytes.
  explicit Address(Bytes bytes) : size_(static_cast<uint8_t>(bytes.size())) {
    std::ranges::copy(bytes, bytes_.begin());
  }

  Bytes bytes() const { return {bytes_.data(), size_}; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  bool operator==(const Address& other) const {
    return size_ == other.size_ && bytes_ == other.bytes_;
  }

  Token token() const { return token_; }
  Address with_token(Token token) const {
    Address copy = *this;
    copy.token_ = token;
    return copy;
  }
  /// Whether both may name one endpoint: they have the same place, and no two different tokens.
  bool may_be(const Address& other) const {
    return *this == other && may_match(token_, other.token_);
  }

  size_t hash() const {
    return std::hash<std::string_view>{}({reinterpret_cast<const char*>(bytes_.data()), size_});
  }

  /// Fills a buffer as fi_getname does. Returns false if it was too short for all bytes.
  bool copy_out(void* to, size_t& size) const {
    const size_t room = to ? size : 0;
    copy_bytes(to, bytes().first(std::min<size_t>(room, size_)));
    size = size_;
    return room >= size_;
  }

 private:
  std::array<std::byte, kCapacity> bytes_{};
  uint8_t size_ = 0;
  Token token_ = Token::unknown;
};

/// One context of an endpoint. An ordinary endpoint has only context 0.
struct ContextAddress {
  Address address;
  uint8_t context = 0;

  bool operator==(const ContextAddress&) const = default;
  struct Hash {
    size_t operator()(const ContextAddress& key) const { return key.address.hash() + key.context; }
  };
};

/// How the addresses of one domain are spelt.
class AddressFormat {
 public:
  virtual ~AddressFormat() = default;

  /// The length of the longest address.
  virtual size_t length() const = 0;
  /// Reads the address at `raw`, which has at most `limit` bytes. Nothing if it is malformed.
  virtual std::optional<Address> parse(const void* raw, size_t limit) const = 0;
  /// Reads the next address of fi_av_insert's array, and steps over it.
  virtual std::optional<Address> parse_next(const std::byte*& cursor) const {
    cursor += length();
    return parse(cursor - length(), length());
  }
  /// The inverse of `parse`: the result's bytes are for the application, and hold the token too.
  Address for_application(const Address& address) const {
    return is_secret(address.token()) ? with_token_in_bytes(address) : address;
  }
  /// Either may be null. Throws Error if they name nothing.
  virtual Address resolve(const char* node, const char* service) const = 0;
  /// The form of fi_av_straddr, which `resolve` accepts as a node. It has no token, as logs show
  /// it.
  virtual std::string to_text(const Address& address) const = 0;

 private:
  virtual Address with_token_in_bytes(const Address& address) const { return address; }
};

}  // namespace netshm
