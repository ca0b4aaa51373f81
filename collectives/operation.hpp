#pragma once

#include "collectives/buffers.hpp"
#include "collectives/mailbox.hpp"
#include "core/tables/atomics.hpp"

namespace netshm::collectives {

/// One member's part of one collective, under way. The group reuses the object afterwards.
/// Needs the context's lock.
///
/// Each message carries a signature of the sender's arguments as its remote CQ data. A receive is
/// never longer than this member's own arguments allow, and fails unless the signatures are equal.
class Operation final : Listener, Task {
 public:
  /// How an operation reports to its group.
  class Host {
   public:
    /// The operation has let go of its buffers. If `found_here`, the other members must be told.
    virtual void failed(uint64_t operation, const Blame& blame, bool found_here) noexcept = 0;
    virtual void finished(Operation& operation, const Failure* failure) noexcept = 0;

   protected:
    ~Host() = default;
  };

  Operation(Host& group, Mailbox& mailbox, Rank self, BufferPool& pool)
      : group_(group), mailbox_(mailbox), self_(self), schedule_(pool) {}

  /// Throws if there is no memory, and then nothing has happened.
  void prepare(const Arguments& call, const Layout& layout, uint64_t number, void* context);
  /// Takes steps until one has to wait. After the last, it calls Host::finished.
  void run() override;

  /// Asks the members that the operation has long been waiting for whether their shares will come.
  void on_keepalive() noexcept;
  /// Fails the operation if the inquirer's arguments differ from ours.
  void on_inquiry(const Envelope& inquiry, Rank sender);

  /// These take effect in the next run().
  void fail_here(int error, Rank culprit, const char* cause);
  void fail_as_told(const Blame& blame);
  /// Ends the operation now. Returns false, and must be called again, while a local peer is writing
  /// to one of its buffers.
  bool cancel();

  uint64_t number() const { return share_.operation; }
  const CompletionContext& completion() const { return completion_; }

  Hook group_hook;

 private:
  enum class State { running, failing, over };

  void completed(void* context, int error, size_t size, uint64_t data) override;
  /// These return false if the step must wait, or be tried again.
  bool take_steps();
  bool take(Step& step);
  bool start_transfer(Step& step);
  void finish();

  Host& group_;
  Mailbox& mailbox_;
  const Rank self_;
  Schedule schedule_;
  Buffers buffers_;
  CompletionContext completion_;
  Envelope share_{};  // the envelope of all its shares
  atomics::Kernel kernel_ = nullptr;
  size_t element_ = 0;

  State state_ = State::over;
  size_t next_ = 0;  // step
  size_t sends_ = 0;
  size_t receives_ = 0;

  size_t next_at_keepalive_ = 0;
  uint64_t keepalives_ = 0;  // since it last took a step

  Blame blame_{};
  const char* cause_ = nullptr;
  bool found_here_ = false;
};

}  // namespace netshm::collectives
