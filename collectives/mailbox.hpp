// How the members of one group reach each other.
//
//   tag: the group's id (39 bits) | 1 for a notice | the operation's number (24 bits)
//
// Members number a group's operations alike, because they call them in the same order.
#pragma once

#include <unordered_map>

#include "collectives/layout.hpp"
#include "engine/context.hpp"

namespace netshm::collectives {

/// Folds `value` into a hash that every process and every build computes alike.
constexpr uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e37'79b9'7f4a'7c15 + 1;
  return hash ^ hash >> 32;
}

inline uint64_t mix(uint64_t hash, Bytes bytes) {
  for (const std::byte byte : bytes) hash = mix(hash, static_cast<uint64_t>(byte));
  return hash;
}

/// Needs the context's lock. Sends return false when they must be tried again.
class Mailbox {
 public:
  static constexpr uint64_t kNumbers = 1 << 24;  // before tags repeat

  Mailbox(Context& ctx, uint64_t id, std::vector<fi_addr_t> members);

  Context& ctx() const { return ctx_; }
  size_t size() const { return members_.size(); }
  std::optional<Rank> rank_of(fi_addr_t address) const;

  uint64_t tag_of(uint64_t operation) const { return prefix_ | operation % kNumbers; }
  uint64_t notice_tag() const { return prefix_ | kNumbers; }

  /// Sends a copy of `bytes`. Nobody hears if that fails.
  bool inject(Rank to, uint64_t tag, uint64_t data, Bytes bytes);
  bool send(Rank to, uint64_t tag, uint64_t data, Bytes bytes, const CompletionContext& completion,
            Places places = {});
  void receive(std::optional<Rank> from, uint64_t tag, MutableBytes room,
               const CompletionContext& completion, Places places = {});
  /// Takes any one message of the group, and keeps none of it.
  void discard_next(Listener& listener);

  /// An error that names the member.
  Failure failure_of(Rank rank, int error, std::string_view cause) const noexcept;

 private:
  Context& ctx_;
  const uint64_t prefix_;
  const std::vector<fi_addr_t> members_;
  std::unordered_map<fi_addr_t, Rank> ranks_;
};

}  // namespace netshm::collectives
