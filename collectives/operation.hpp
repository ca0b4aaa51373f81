#pragma once

#include "collectives/buffers.hpp"
#include "collectives/failures.hpp"
#include "core/atomics.hpp"

namespace netshm::collectives {

/// One member's part of one collective, under way. Its group uses it again afterwards. Needs the
/// context's lock.
///
/// Each message carries a signature of the sender's arguments as its remote CQ data. A receive is
/// never longer than this member's own arguments allow, and fails unless the signatures are equal.
class Operation final : Listener, Task {
 public:
  /// Its group.
  class Host {
   public:
    virtual Rank self() const = 0;
    virtual const Layout& layout() const = 0;
    virtual Mailbox& mailbox() = 0;
    virtual Failures& failures() = 0;
    virtual void finished(Operation& operation, const Failure* failure) noexcept = 0;

   protected:
    ~Host() = default;
  };

  Operation(Host& group, BufferPool& pool) : group_(group), schedule_(pool) {}

  /// Throws if there is no memory, and then nothing has happened.
  void prepare(const Arguments& call, uint64_t number, void* context);
  /// Goes on as far as it can. At the end it tells its group, which may have it prepared anew.
  void run() override;

  /// These take effect in the next run(). A member tells everybody of a failure that it finds. Of
  /// one that it is told of, it tells only its own neighbours, in case the finder dies meanwhile.
  void fail_here(int error, Rank culprit, const char* cause);
  void fail_as_told(const Notice& notice);
  /// Ends it now, without waiting for room to tell the others.
  /// Returns false, and must be called again, while a neighbour is writing to one of its buffers.
  bool cancel();

  uint64_t number() const { return number_; }
  const CompletionContext& completion() const { return completion_; }

  Hook group_hook;

 private:
  enum class State { running, failing, telling, over };

  void completed(void* context, int error, size_t size, uint64_t data) override;
  /// These return whether they are through.
  bool take_steps();
  bool take(Step& step);
  bool start_transfer(Step& step);
  bool tell_others();
  void finish();

  Host& group_;
  Schedule schedule_;
  Buffers buffers_;
  CompletionContext completion_;
  uint64_t number_ = 0;
  uint64_t signature_ = 0;
  atomics::Kernel kernel_ = nullptr;
  size_t element_ = 0;

  State state_ = State::over;
  size_t next_ = 0;  // step; or, when it has failed, the next to tell
  size_t sends_ = 0;
  size_t receives_ = 0;

  Notice notice_{};
  const char* cause_ = nullptr;
  bool found_here_ = false;
};

}  // namespace netshm::collectives
