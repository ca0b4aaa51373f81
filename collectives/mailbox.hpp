// How the members of one group reach each other.
#pragma once

#include <unordered_map>

#include "collectives/envelope.hpp"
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

/// Sends a notice if there is room, behind all shares that were sent to `peer` before. Nothing
/// waits for a notice: a member that misses one learns the same by its next inquiry.
void send_notice(Context& ctx, Peer& peer, const Envelope& notice) noexcept;

/// Needs the context's lock, also to be destroyed. A send returns false if it must be tried again.
class Mailbox final : Listener {
 public:
  Mailbox(Context& ctx, uint64_t id, std::vector<fi_addr_t> members);
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox();

  Context& ctx() const { return ctx_; }
  uint64_t id() const { return id_; }
  size_t size() const { return members_.size(); }
  std::optional<Rank> rank_of(fi_addr_t address) const;
  /// Null if the member has been removed from the address vector, or memory is short.
  Peer* peer_of(Rank rank) const noexcept;
  /// Null unless there is a channel to the member. Unlike peer_of(), it makes no record of a peer.
  Peer* connected_peer(Rank rank) const noexcept;

  /// Sends a copy of `bytes`. If that fails later, loss_to() says so.
  bool inject(Rank to, const Envelope& share, Bytes bytes);
  bool send(Rank to, const Envelope& share, Bytes bytes, const CompletionContext& completion,
            Places places = {});
  void receive(Rank from, const Envelope& share, MutableBytes room,
               const CompletionContext& completion, Places places);
  /// The error with which a share for this member was lost, or 0. No share may follow a lost one,
  /// since it could match the receive that waits for the lost one.
  int loss_to(Rank rank) const {
    if (losses_.empty()) [[likely]]
      return loss_to_all_;
    const auto found = losses_.find(rank);
    return found == losses_.end() ? loss_to_all_ : found->second;
  }
  /// Has fi_close of the endpoint report the lost shares.
  void pass_on_losses() const;

  /// An error that names the member.
  Failure failure_of(Rank rank, int error, std::string_view cause) const noexcept;

 private:
  void completed(void* context, int error, size_t size, uint64_t data) override;

  Context& ctx_;
  const uint64_t id_;
  std::vector<fi_addr_t> members_;
  std::unordered_map<fi_addr_t, Rank> ranks_;
  std::unordered_map<Rank, int> losses_;
  size_t injected_ = 0;  // no fewer than the shares that have yet to complete
  int loss_to_all_ = 0;  // set if there was no memory to record a loss in losses_
};

}  // namespace netshm::collectives
