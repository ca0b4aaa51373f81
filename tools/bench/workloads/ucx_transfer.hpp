// What TransferWorkload does on libfabric, on UCX's shared memory.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "tools/bench/batches.hpp"
#include "tools/bench/endpoint.hpp"
#include "tools/bench/pattern.hpp"
#include "tools/bench/ucx_library.hpp"

namespace netshm::tool {

class UcxTransfer : public BatchWorkload {
 public:
  void idle() final { ucx_.ucp_worker_progress(worker_.get()); }

 protected:
  /// It never sleeps.
  UcxTransfer(const Rank& rank, size_t window, Waiting);

  void send(size_t) {
    if (rank_.contender.touches) write_lines({source_, size_});
    send_tagged(source_, size_, kTag);
  }
  void receive(size_t) { receive_tagged(destination_, size_, kTag); }
  /// Starts the RMA or atomic operation. The last write of a window waits for delivery.
  void access(size_t slot);
  void finish_step() {
    drain();
    if (rank_.contender.touches) read_lines({destination_, size_});
  }
  void drain();

  void tell(uint64_t word) final;
  uint64_t hear() final;

  const Operation operation_;
  size_t size_ = 0;
  size_t window_ = 0;

 private:
  template <class Handle>
  using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

  static constexpr ucp_tag_t kTag = 1;
  static constexpr ucp_tag_t kTagOfWords = 2;
  static constexpr ucp_request_param_t kPlain{};

  void prepare(size_t size) final;
  std::string entry() const final;

  void open_worker();
  void connect();
  void map_memory();
  void exchange_keys();
  std::string swap_with_partner(std::string_view mine);

  void send_tagged(const void* data, size_t size, ucp_tag_t tag) {
    keep(ucx_.ucp_tag_send_nbx(partner_, data, size, tag, &kPlain));
  }
  void receive_tagged(void* data, size_t size, ucp_tag_t tag) {
    keep(ucx_.ucp_tag_recv_nbx(worker_.get(), data, size, tag, ~ucp_tag_t{0}, &kPlain));
  }
  /// An operation that has completed at once has no request.
  void keep(ucs_status_ptr_t request) {
    if (!request) return;
    if (UCS_PTR_IS_ERR(request)) ucx_.check(UCS_PTR_STATUS(request), "starting an operation");
    requests_.push_back(request);
  }

  const UcxLibrary ucx_;
  const size_t full_window_;
  const size_t half_;           ///< where the destination starts
  std::optional<Pages> pages_;  ///< unless UCX allocates the memory
  Owner<ucp_context_h> context_;
  Owner<ucp_mem_h> region_;
  Owner<ucp_worker_h> worker_;
  Owner<ucp_rkey_h> remote_key_;
  ucp_ep_h partner_ = nullptr;  ///< it ends with the worker
  std::byte* source_ = nullptr;
  std::byte* destination_ = nullptr;
  uint64_t remote_base_ = 0;
  std::vector<void*> requests_;
};

}  // namespace netshm::tool
