// fi_poll(3): wait sets, poll sets and fi_trywait.
#pragma once

#include "ofi/waitable.hpp"

namespace netshm {

class WaitSet : public Fid<fid_wait> {
 public:
  WaitSet(Object& fabric, const fi_wait_attr& attr);

  WaitObject& wait_object() { return wait_; }
  Observers<Waitable>& members() { return members_; }
  void progress();
  Time arm_contexts();
  bool has_news();

  int control(int command, void* argument) override;

 private:
  int wait(int timeout);
  uint64_t activity();

  static fi_ops_wait wait_ops;

  Use<Object> fabric_;
  WaitObject wait_;
  Observers<Waitable> members_;
  IdlePolls idle_polls_;
};

class PollSet : public Fid<fid_poll> {
 public:
  PollSet(Object& domain, const fi_poll_attr& attr);
  int close() override;

 private:
  struct Member {
    const struct fid* handle;
    Waitable* waitable;
    Use<Object> use;
  };

  int poll(void** contexts, int count);
  int collect(void** contexts, int count);
  uint64_t activity();
  int add(struct fid* handle, uint64_t flags);
  int remove(struct fid* handle, uint64_t flags);

  static fi_ops_poll poll_ops;

  Use<Object> domain_;
  Lock lock_;
  std::vector<Member> members_;
  size_t first_ = 0;  // rotates, so that a short array starves no member
  IdlePolls idle_polls_;
};

int try_wait(std::span<fid* const> handles);

}  // namespace netshm
