#include "collectives/mailbox.hpp"

namespace netshm::collectives {

void send_notice(Context& ctx, Peer& peer, const Envelope& notice) noexcept {
  const Request request{.kind = Kind::collective,
                        .completion = {nullptr, FI_REMOTE_CQ_DATA | kSilent, &null_listener},
                        .tag = notice.tag(),
                        .cq_data = notice.data()};
  succeeds([&] { ctx.submit_locked(request, peer); });
}

Mailbox::Mailbox(Context& ctx, uint64_t id, std::vector<fi_addr_t> members)
    : ctx_(ctx), id_(id), members_(std::move(members)) {
  for (Rank rank = 0; rank < members_.size(); ++rank) {
    if (!ranks_.emplace(members_[rank], rank).second) {
      fail(FI_EINVAL, "the address {:#x} is in the group twice", members_[rank]);
    }
  }
}

// Injected shares are still delivered, and from now on the endpoint's close reports their loss.
Mailbox::~Mailbox() {
  if (injected_ > 0) ctx_.withdraw(*this, {FI_ECANCELED, "the group was closed"});
}

std::optional<Rank> Mailbox::rank_of(fi_addr_t address) const {
  const auto found = ranks_.find(address);
  return found == ranks_.end() ? std::nullopt : std::optional(found->second);
}

Peer* Mailbox::peer_of(Rank rank) const noexcept {
  Peer* peer = nullptr;
  succeeds([&] { peer = ctx_.peers().resolve(members_[rank]); });
  return peer;
}

Peer* Mailbox::connected_peer(Rank rank) const noexcept {
  Peer* peer = nullptr;
  succeeds([&] {
    if (const auto name = ctx_.peers().av()->find(members_[rank])) peer = ctx_.peers().find(*name);
  });
  return peer && !peer->sessions.empty() ? peer : nullptr;
}

bool Mailbox::inject(Rank to, const Envelope& share, Bytes bytes) {
  const CompletionContext completion{&members_[to], FI_INJECT | kSilent, this};
  const auto size = static_cast<uint32_t>(bytes.size());
  const Frame frame{Kind::collective, Frame::kCqData, 0, 0, size, share.tag(), share.data()};
  ++injected_;  // first, as it may complete at once
  const bool started = ctx_.send_short_locked(members_[to], frame, bytes.data(), completion) ||
                       send(to, share, bytes, completion);
  injected_ -= !started;
  return started;
}

void Mailbox::completed(void* context, int error, size_t /*size*/, uint64_t /*data*/) {
  --injected_;
  if (error == 0) [[likely]]
    return;
  const auto rank = static_cast<Rank>(static_cast<fi_addr_t*>(context) - members_.data());
  if (!succeeds([&] { losses_.emplace(rank, error); })) loss_to_all_ = error;
}

void Mailbox::pass_on_losses() const {
  for (const auto& [rank, error] : losses_)
    ctx_.note_loss(failure_of(rank, error, "a share has not reached it"));
}

bool Mailbox::send(Rank to, const Envelope& share, Bytes bytes, const CompletionContext& completion,
                   Places places) {
  const iovec whole{const_cast<std::byte*>(bytes.data()), bytes.size()};
  const Request request{
      .kind = Kind::collective,
      .completion = {completion.context, completion.flags | FI_REMOTE_CQ_DATA, completion.listener},
      .address = members_[to],
      .data = {&whole, 1},
      .tag = share.tag(),
      .cq_data = share.data(),
      .data_places = places};
  if (ctx_.submit_locked(request) != 0) return false;
  // The path may hold the share back to coalesce a burst, but the schedule is about to wait.
  ctx_.flush(members_[to]);
  return true;
}

void Mailbox::receive(Rank from, const Envelope& share, MutableBytes room,
                      const CompletionContext& completion, Places places) {
  const fi_addr_t source = members_[from];
  if (!ctx_.peers().cached(source) && !ctx_.peers().resolve(source)) {
    fail(FI_EINVAL, "member {} has been removed from the address vector", from);
  }
  const iovec whole{room.data(), room.size()};
  const auto post = [&](const auto& buffers) {
    ctx_.receives().post(Kind::collective, {source, share.tag(), 0}, completion, buffers);
  };
  places.on_host() && places.region == RegionId::none ? post(whole)
                                                      : post(IoList({&whole, 1}, places));
}

Failure Mailbox::failure_of(Rank rank, int error, std::string_view cause) const noexcept {
  Failure failure(error, cause);
  succeeds([&] {
    const Peer* peer = peer_of(rank);
    const std::string name = peer ? peer->to_text() : "unknown";
    failure = {error, text("member {} ({}) of a collective: {}", rank, name, cause)};
  });
  return failure;
}

}  // namespace netshm::collectives
