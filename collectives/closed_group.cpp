#include "collectives/closed_group.hpp"

namespace netshm::collectives {

ClosedGroup::ClosedGroup(uint64_t id, Mailbox mailbox, const std::optional<Notice>& notice)
    : id_(id), mailbox_(std::move(mailbox)), notice_(notice.value_or(Notice{})) {
  for (Rank rank = 0; notice && rank < mailbox_.size(); ++rank) {
    if (rank != notice_.culprit) untold_.push_back(rank);
  }
  run();
}

ClosedGroup::~ClosedGroup() { ctx().withdraw(*this, {FI_ECANCELED, "the group is long closed"}); }

void ClosedGroup::completed(void* /*context*/, int /*error*/, size_t /*size*/, uint64_t /*data*/) {
  discarding_ = false;
  ctx().defer(*this);
}

void ClosedGroup::run() {
  // A member that has no room holds up no other. One that cannot be sent to at all is given up.
  std::erase_if(untold_, [this](Rank rank) {
    bool done = true;
    succeeds([&] {
      done = mailbox_.inject(rank, mailbox_.notice_tag(), Notice::kClosed, bytes_of(notice_));
    });
    return done;
  });
  if (!std::exchange(discarding_, true) && !succeeds([this] { mailbox_.discard_next(*this); })) {
    discarding_ = false;
  }
  if (!untold_.empty() || !discarding_) ctx().defer(*this);
}

}  // namespace netshm::collectives
