// The operations of a group that have failed, here or at another member.
//
// A member that gives up an operation sends none of what others still wait for, so it sends them a
// notice instead. What they had sent for that operation is then received and thrown away, or it
// would be held for ever. The group's other operations are not affected.
#pragma once

#include <functional>
#include <map>

#include "collectives/mailbox.hpp"

namespace netshm::collectives {

struct Notice {
  uint64_t operation;
  uint32_t error;
  Rank culprit;  // the member that died, or disagreed with its neighbour
};

/// Needs the context's lock, also to be destroyed.
class Failures final : Listener, Task {
 public:
  using Handler = std::function<void(const Notice&)>;

  /// `on_notice` hears of each operation that another member has given up, perhaps repeatedly.
  Failures(Mailbox& mailbox, Handler on_notice);
  Failures(const Failures&) = delete;
  Failures& operator=(const Failures&) = delete;
  ~Failures();

  void record(const Notice& notice);
  /// For each operation as it starts: why it has failed already, if it has.
  std::optional<Notice> verdict_on(uint64_t operation) {
    if (entries_.empty()) [[likely]]
      return {};
    return look_up(operation);
  }

 private:
  /// The oldest is forgotten to make room. If it has not even started here, all operations up to it
  /// count as failed.
  static constexpr size_t kRemembered = 256;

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
  Notice inbox_{};
  enum class Inbox { idle, posted, full } inbox_state_ = Inbox::idle;
};

}  // namespace netshm::collectives
