#include "collectives/mailbox.hpp"

namespace netshm::collectives {

Mailbox::Mailbox(Context& ctx, uint64_t id, std::vector<fi_addr_t> members)
    : ctx_(ctx), prefix_(id * 2 * kNumbers), members_(std::move(members)) {
  for (Rank rank = 0; rank < members_.size(); ++rank) {
    if (!ranks_.emplace(members_[rank], rank).second) {
      fail(FI_EINVAL, "the address {:#x} is in the group twice", members_[rank]);
    }
  }
}

std::optional<Rank> Mailbox::rank_of(fi_addr_t address) const {
  const auto found = ranks_.find(address);
  return found == ranks_.end() ? std::nullopt : std::optional(found->second);
}

bool Mailbox::inject(Rank to, uint64_t tag, uint64_t data, Bytes bytes) {
  const CompletionContext unheard{nullptr, FI_INJECT | kSilent, &null_listener};
  const Frame frame{Kind::collective, Frame::kCqData, 0, 0, uint32_t(bytes.size()), tag, data};
  return ctx_.send_short_locked(members_[to], frame, bytes.data(), unheard) ||
         send(to, tag, data, bytes, unheard);
}

bool Mailbox::send(Rank to, uint64_t tag, uint64_t data, Bytes bytes,
                   const CompletionContext& completion, Places places) {
  const iovec whole{const_cast<std::byte*>(bytes.data()), bytes.size()};
  const Request request{
      .kind = Kind::collective,
      .completion = {completion.context, completion.flags | FI_REMOTE_CQ_DATA, completion.listener},
      .address = members_[to],
      .data = {&whole, 1},
      .tag = tag,
      .cq_data = data,
      .data_places = places};
  if (ctx_.submit_locked(request) != 0) return false;
  // The path may be holding it back for more of a burst, but what comes next is a wait.
  ctx_.flush(members_[to]);
  return true;
}

void Mailbox::receive(std::optional<Rank> from, uint64_t tag, MutableBytes room,
                      const CompletionContext& completion, Places places) {
  const fi_addr_t source = from ? members_[*from] : FI_ADDR_UNSPEC;
  if (from && !ctx_.peers().cached(source) && !ctx_.peers().resolve(source)) {
    fail(FI_EINVAL, "member {} has been removed from the address vector", *from);
  }
  const iovec whole{room.data(), room.size()};
  ctx_.receives().post(Kind::collective, {&whole, 1}, source, tag, 0, completion, {}, places);
}

void Mailbox::discard_next(Listener& listener) {
  const iovec nowhere{};
  ctx_.receives().post(Kind::collective, {&nowhere, 1}, FI_ADDR_UNSPEC, prefix_, 2 * kNumbers - 1,
                       {nullptr, 0, &listener});
}

Failure Mailbox::failure_of(Rank rank, int error, std::string_view cause) const noexcept {
  Failure failure(error, cause);
  succeeds([&] {
    const Peer* peer = ctx_.peers().resolve(members_[rank]);
    const std::string name = peer ? ctx_.peers().name_of(*peer) : "unknown";
    failure = {error, text("member {} ({}) of a collective: {}", rank, name, cause)};
  });
  return failure;
}

}  // namespace netshm::collectives
