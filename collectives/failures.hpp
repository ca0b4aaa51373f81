// The operations of a group that have failed, here or at another member.
//
// A member that gives up an operation sends none of what others still wait for, so it sends them a
// notice instead. What they had sent for that operation is then received and thrown away, or it
// would be held for ever. The group's other operations are not affected, unless the notice says
// that its sender has closed the group.
#pragma once

#include <functional>
#include <map>

#include "collectives/mailbox.hpp"

namespace netshm::collectives {

constexpr size_t kMostOperations = 1024;  // under way in one group

struct Notice {
  /// As its remote CQ data: all later operations have failed too.
  static constexpr uint64_t kClosed = 1;

  uint64_t operation;
  uint32_t error;
  Rank culprit;  // the member that died, or disagreed with its neighbour
};

/// Needs the context's lock, also to be destroyed.
class Failures final : Listener, Task {
 public:
  using Handler = std::function<void(const Notice&, bool closed)>;

  /// `on_notice` hears of each operation that another member has given up, perhaps repeatedly.
  Failures(Mailbox& mailbox, Handler on_notice);
  Failures(const Failures&) = delete;
  Failures& operator=(const Failures&) = delete;
  ~Failures();

  void record(const Notice& notice);
  bool any() const { return !entries_.empty() || closed_; }
  /// Whether a member has told all that this operation and the later ones have failed.
  bool closed_by(uint64_t operation) const { return closed_ && closed_->operation <= operation; }
  /// For each operation as it starts: why it has failed already, if it has.
  std::optional<Notice> verdict_on(uint64_t operation) {
    if (!any()) [[likely]]
      return {};
    return look_up(operation);
  }

 private:
  /// The oldest is forgotten to make room. If it has not even started here, all operations up to it
  /// count as failed.
  static constexpr size_t kRemembered = 2 * kMostOperations;

  struct Entry {
    Notice notice;
    bool draining = false;  // whether a receive waits for its messages
  };

  void completed(void* context, int error, size_t size, uint64_t data) override;
  void run() override;
  bool listen();
  bool try_receive(uint64_t tag, MutableBytes room, void* context) noexcept;
  std::optional<Notice> look_up(uint64_t operation);
  void forget_oldest();

  Mailbox& mailbox_;
  const Handler on_notice_;
  std::map<uint64_t, Entry> entries_;
  std::optional<Notice> forgotten_;
  std::optional<Notice> closed_;
  Notice inbox_{};
  enum class Inbox { idle, posted, notice, closing_notice } inbox_state_ = Inbox::idle;
};

}  // namespace netshm::collectives
