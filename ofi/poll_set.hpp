// fi_poll(3): poll sets and fi_trywait.
#pragma once

#include "ofi/fabric.hpp"
#include "ofi/waitable.hpp"

namespace netshm {

class PollSet : public Fid<fid_poll> {
 public:
  PollSet(Object& domain, const fi_poll_attr& attr);
  int close() override;

 private:
  struct Member {
    const struct fid* handle;
    Use<Waitable> waitable;
  };

  int poll(void** contexts, int count);
  int collect(void** contexts, int count);
  int add(struct fid* handle, uint64_t flags);
  int remove(struct fid* handle, uint64_t flags);

  static fi_ops_poll poll_ops;

  Lock lock_;
  std::vector<Member> members_;
  size_t first_ = 0;  // rotates, so that a short array starves no member
  DrivenContexts contexts_{nullptr};
  IdlePolls idle_polls_;
};

int try_wait(Fabric& fabric, fid** fids, int count);

}  // namespace netshm
