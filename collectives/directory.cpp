#include "collectives/directory.hpp"

namespace netshm::collectives {

Directory::Entry* Directory::find_open(uint64_t id) const {
  const auto found = open_.find(id);
  return found == open_.end() ? nullptr : found->second;
}

bool Directory::was_made(uint64_t id) const {
  const auto above = made_.upper_bound(id);
  if (above == made_.begin()) return false;
  const auto& [series, count] = *std::prev(above);
  return id - series < count;
}

void Directory::remove(uint64_t id, std::optional<LoneFailure> last) noexcept {
  open_.erase(id);
  last_failures_.erase(id - 1);
  if (last) succeeds([&] { last_failures_.emplace(id, *last); });
}

int Directory::verdict_of_closed_group(const Envelope& envelope) const {
  const auto last = last_failures_.find(envelope.group);
  const bool is_about_it = last != last_failures_.end() &&
                           last->second.operation % Envelope::kNumbers == envelope.operation;
  return is_about_it ? last->second.error : FI_ECANCELED;
}

std::optional<int> Directory::refusal_of(const Frame& frame, const Peer& sender) {
  const Envelope share = Envelope::of(frame);
  int error = 0;
  if (const Entry* group = find_open(share.group)) {
    error = group->verdict_on(share);
  } else if (was_made(share.group)) {
    error = verdict_of_closed_group(share);
    // The sender may never wait for us in this operation, and would then send no inquiry.
    answer(sender, share, Envelope::Type::failure, error);
  }
  if (error == 0) return {};
  // A share that came as a rendezvous only for lack of credit is dropped silently, as an eager one
  // would be. Its sender would take an error to mean that the share was lost.
  return frame.flags & Frame::kMayBuffer ? 0 : error;
}

// A notice for a group that we have yet to make is dropped. That group's operations will learn the
// same by their inquiries.
void Directory::on_notice(const Frame& frame, const Peer& sender) {
  const Envelope notice = Envelope::of(frame);
  Entry* group = find_open(notice.group);
  if (notice.type == Envelope::Type::inquiry) {
    const int error = group                    ? group->on_inquiry(notice, sender)
                      : was_made(notice.group) ? verdict_of_closed_group(notice)
                                               : 0;
    if (error == 0) return;
    answer(sender, notice, Envelope::Type::no_more, error);
    review_held();  // the inquirer may be waiting for us to take a share
  } else if (group && Blame::of(notice).error != 0) {
    if (notice.type == Envelope::Type::no_more) on_no_more(notice, sender);
    if (notice.type == Envelope::Type::failure) group->on_failure(notice, sender);
  }
}

void Directory::on_no_more(const Envelope& notice, const Peer& sender) {
  const uint64_t tag = Envelope{Envelope::Type::share, notice.group, notice.operation}.tag();
  ctx_.receives().fail_collective_if(
      [&](const Receive& receive) {
        return receive.tag == tag && receive.source == sender.names.index;
      },
      {Blame::of(notice).error, "it will send no more"});
}

void Directory::answer(const Peer& peer, Envelope about, Envelope::Type type, int error) {
  about.type = type;
  about.detail = Blame{error, Blame::kSender}.detail();
  if (answers_.size() < kMostAnswers) answers_.push_back({peer.name, about});
  ctx_.defer(*this);
}

void Directory::review_held() {
  review_due_ = true;
  ctx_.defer(*this);
}

void Directory::on_keepalive() {
  if (busy_.empty()) return;
  keepalive_due_ = true;
  ctx_.defer(*this);
}

void Directory::run() {
  if (std::exchange(review_due_, false)) succeeds([this] { ctx_.screen_held(); });
  for (const Answer& each : std::exchange(answers_, {})) {
    Peer* peer = ctx_.peers().find(each.to);
    if (peer && !peer->sessions.empty()) send_notice(ctx_, *peer, each.notice);
  }
  if (!std::exchange(keepalive_due_, false)) return;
  for (auto next = busy_.begin(); next != busy_.end();) {
    Entry& group = *next++;
    if (!group.on_keepalive()) group.busy_hook.unlink();
  }
}

}  // namespace netshm::collectives
