#include "tools/bench/workloads/ucx_transfer.hpp"

#include <sched.h>

#include <algorithm>

#include "tools/bench/pattern.hpp"
#include "tools/bench/workloads/transfer.hpp"
#include "tools/support/error.hpp"

namespace netshm::tool {

UcxTransfer::UcxTransfer(const Rank& rank, size_t window, Waiting)
    : BatchWorkload(rank),
      operation_(rank.parameters.operation),
      ucx_(UcxLibrary::load()),
      full_window_(window),
      half_(whole_pages(std::max<size_t>(rank.parameters.max_size, 1))) {
  if (rank.parameters.verify) throw Unavailable("UCX's payloads are not verified");
  // UCX's shared memory works across network namespaces, and would pass for the network here.
  if (rank.sites()[0].netns != rank.sites()[1].netns) {
    throw Unavailable("UCX runs within a host only");
  }
  open_worker();
  connect();
  map_memory();
  if (operation_ != Operation::kTagged) exchange_keys();
  rank.barrier([this] { idle(); });
}

void UcxTransfer::open_worker() {
  ucp_params_t wanted{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
  if (operation_ != Operation::kTagged) wanted.features |= UCP_FEATURE_RMA | UCP_FEATURE_AMO64;
  ucp_context_h context = nullptr;
  ucx_.check(ucx_.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wanted, nullptr, &context),
             "ucp_init");
  context_ = {context, ucx_.ucp_cleanup};

  const ucp_worker_params_t unlocked{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                     .thread_mode = UCS_THREAD_MODE_SINGLE};
  ucp_worker_h worker = nullptr;
  ucx_.check(ucx_.ucp_worker_create(context, &unlocked, &worker), "ucp_worker_create");
  worker_ = {worker, ucx_.ucp_worker_destroy};
}

void UcxTransfer::connect() {
  ucp_address_t* mine = nullptr;
  size_t length = 0;
  ucx_.check(ucx_.ucp_worker_get_address(worker_.get(), &mine, &length), "ucp_worker_get_address");
  const std::string theirs = swap_with_partner({reinterpret_cast<const char*>(mine), length});
  ucx_.ucp_worker_release_address(worker_.get(), mine);
  const ucp_ep_params_t to{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                           .address = reinterpret_cast<const ucp_address_t*>(theirs.data())};
  ucx_.check(ucx_.ucp_ep_create(worker_.get(), &to, &partner_), "ucp_ep_create");
}

void UcxTransfer::map_memory() {
  const bool allocates = rank_.contender.shareable;
  const ucp_mem_map_params_t wanted{
      .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                    UCP_MEM_MAP_PARAM_FIELD_FLAGS,
      .address = allocates ? nullptr : pages_.emplace(2 * half_).bytes().data(),
      .length = 2 * half_,
      .flags = allocates ? unsigned{UCP_MEM_MAP_ALLOCATE} : 0};
  ucp_mem_h region = nullptr;
  ucx_.check(ucx_.ucp_mem_map(context_.get(), &wanted, &region), "ucp_mem_map");
  region_ = {region, [this](ucp_mem_h each) { ucx_.ucp_mem_unmap(context_.get(), each); }};

  ucp_mem_attr_t mapped{.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
  ucx_.check(ucx_.ucp_mem_query(region, &mapped), "ucp_mem_query");
  source_ = static_cast<std::byte*>(allocates ? mapped.address : wanted.address);
  destination_ = source_ + half_;
}

void UcxTransfer::exchange_keys() {
  void* mine = nullptr;
  size_t length = 0;
  ucx_.check(ucx_.ucp_rkey_pack(context_.get(), region_.get(), &mine, &length), "ucp_rkey_pack");
  const std::string theirs = swap_with_partner({static_cast<const char*>(mine), length});
  ucx_.ucp_rkey_buffer_release(mine);
  ucp_rkey_h key = nullptr;
  ucx_.check(ucx_.ucp_ep_rkey_unpack(partner_, theirs.data(), &key), "ucp_ep_rkey_unpack");
  remote_key_ = {key, ucx_.ucp_rkey_destroy};
  remote_base_ =
      std::stoull(swap_with_partner(std::to_string(reinterpret_cast<uintptr_t>(source_))));
}

std::string UcxTransfer::swap_with_partner(std::string_view mine) {
  return rank_.gather(mine, [this] { idle(); })[rank_.index ^ 1];
}

void UcxTransfer::prepare(size_t size) {
  if (operation_ == Operation::kFetchAdd && size != sizeof(uint64_t)) {
    throw Unavailable("its limit is 8 bytes");
  }
  size_ = size;
  window_ = window_for(size, full_window_);
  fill_pattern({source_, size}, 0);
  std::fill_n(destination_, size, std::byte{});
}

std::string UcxTransfer::entry() const {
  return std::string("ucx-") + ucx_.ucp_get_version_string();
}

void UcxTransfer::access(size_t slot) {
  ucp_rkey_h key = remote_key_.get();
  if (operation_ == Operation::kWrite) {
    keep(ucx_.ucp_put_nbx(partner_, source_, size_, remote_base_ + half_, key, &kPlain));
    if (slot + 1 == window_) keep(ucx_.ucp_ep_flush_nbx(partner_, &kPlain));
  } else if (operation_ == Operation::kRead) {
    keep(ucx_.ucp_get_nbx(partner_, destination_, size_, remote_base_, key, &kPlain));
  } else {
    const ucp_request_param_t fetch{
        .op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
        .datatype = ucp_dt_make_contig(sizeof(uint64_t)),
        .reply_buffer = destination_};
    keep(ucx_.ucp_atomic_op_nbx(partner_, UCP_ATOMIC_OP_ADD, source_, 1, remote_base_ + half_, key,
                                &fetch));
  }
}

void UcxTransfer::drain() {
  for (void* request : requests_) {
    ucs_status_t status = UCS_OK;
    while ((status = ucx_.ucp_request_check_status(request)) == UCS_INPROGRESS) {
      if (ucx_.ucp_worker_progress(worker_.get()) == 0 && rank_.shares_its_core()) sched_yield();
    }
    ucx_.ucp_request_free(request);
    if (status != UCS_OK) ucx_.check(status, "an operation failed");
  }
  requests_.clear();
}

void UcxTransfer::tell(uint64_t word) {
  send_tagged(&word, sizeof word, kTagOfWords);
  drain();
}

uint64_t UcxTransfer::hear() {
  uint64_t word = 0;
  receive_tagged(&word, sizeof word, kTagOfWords);
  drain();
  return word;
}

}  // namespace netshm::tool
