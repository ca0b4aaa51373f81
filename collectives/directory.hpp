// Which groups of an endpoint are open, closed or yet to be made, and so what becomes of a message
// that no receive waits for.
//
// Groups that are made alike, such as local ones with the same members and id, form a *series*. Its
// first group has the series' hash as its id, and each later one the next number. So no message
// suits two groups, and one count tells which groups of a series have been made.
//
// An operation that waits sends *inquiries* to the members that it waits for. A member's directory
// answers only if nothing more will come, and does so even for a group that it closed long ago. The
// answer is sent after all shares, so a receive that is unmatched when it arrives can be failed.
#pragma once

#include <map>

#include "collectives/failures.hpp"
#include "collectives/mailbox.hpp"

namespace netshm::collectives {

/// The caller holds the context's lock. Only the destructor takes it itself.
class Directory final : CollectiveScreen, Task {
 public:
  /// An open group. Only on_keepalive() may send: the other calls interrupt the context's work.
  class Entry {
   public:
    /// The error for which this member takes no more shares of the envelope's operation, or 0.
    virtual int verdict_on(const Envelope& envelope) const = 0;
    /// The error for which this member will send the inquirer no more for that operation, or 0.
    virtual int on_inquiry(const Envelope& inquiry, const Peer& sender) = 0;
    virtual void on_failure(const Envelope& notice, const Peer& sender) = 0;
    /// Only after note_busy(), and for as long as it returns true.
    virtual bool on_keepalive() = 0;

    Hook busy_hook;

   protected:
    ~Entry() = default;
  };

  explicit Directory(Context& ctx) : ctx_(ctx) { ctx_.set_screen(this); }
  Directory(const Directory&) = delete;
  Directory& operator=(const Directory&) = delete;
  ~Directory() {
    const Lock::Guard guard(ctx_.lock());
    ctx_.set_screen(nullptr);
    hook.unlink();  // so that no poll runs us as a Task
  }

  /// The id of the next group of this series. After this, advance() cannot throw.
  uint64_t next_id(uint64_t series) { return series + made_[series]; }
  /// Notes that the group with next_id() has been made.
  void advance(uint64_t series) { ++made_[series]; }

  void add(uint64_t id, Entry& group) { open_.emplace(id, &group); }
  /// A member often closes a group because an operation has failed. Members that inquire about that
  /// operation later must get its error, and not FI_ECANCELED, so `last` is remembered.
  void remove(uint64_t id, std::optional<LoneFailure> last) noexcept;
  /// The group has started an operation.
  void note_busy(Entry& group) {
    if (!group.busy_hook.is_linked()) busy_.push_back(group);
  }
  bool is_open(uint64_t id) const { return open_.contains(id); }
  /// Has the next poll drop the unexpected shares whose operation has failed or ended.
  void review_held();

 private:
  /// How many may wait for the next poll. If one is dropped, its member inquires again.
  static constexpr size_t kMostAnswers = 4096;

  struct Answer {
    ContextAddress to;
    Envelope notice;
  };

  void on_notice(const Frame& frame, const Peer& sender) override;
  std::optional<int> refusal_of(const Frame& frame, const Peer& sender) override;
  void on_keepalive() override;
  void run() override;

  Entry* find_open(uint64_t id) const;
  bool was_made(uint64_t id) const;
  int verdict_of_closed_group(const Envelope& envelope) const;
  void on_no_more(const Envelope& notice, const Peer& sender);
  void answer(const Peer& peer, Envelope about, Envelope::Type type, int error);

  Context& ctx_;
  std::map<uint64_t, uint64_t> made_;  // how many groups of each series
  std::unordered_map<uint64_t, Entry*> open_;
  List<Entry, &Entry::busy_hook> busy_;
  std::unordered_map<uint64_t, LoneFailure> last_failures_;  // of each series' last closed group
  std::vector<Answer> answers_;
  bool review_due_ = false;
  bool keepalive_due_ = false;
};

}  // namespace netshm::collectives
