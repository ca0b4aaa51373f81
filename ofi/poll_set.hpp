// fi_poll(3): poll sets and fi_trywait.
#pragma once

#include "ofi/fabric.hpp"
#include "ofi/member_set.hpp"

namespace netshm {

class PollSet : public Fid<fid_poll> {
 public:
  PollSet(Object& domain, const fi_poll_attr& attr);
  int close() override;

 private:
  int poll(void** contexts, int count);
  int add(struct fid* handle, uint64_t flags);
  int remove(struct fid* handle, uint64_t flags);

  static fi_ops_poll poll_ops;

  DrivenContexts contexts_{nullptr};
  MemberSet members_{contexts_, Waitable::Asker::poll};
  IdlePolls idle_polls_;
};

int try_wait(Fabric& fabric, fid** fids, int count);

}  // namespace netshm
