#include "tools/bench/endpoint.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "netshm/compat.h"
#include "tools/support/error.hpp"

namespace netshm::tool {
namespace {

constexpr uint64_t kWordTag = 1 << 30;
constexpr uint64_t kNeighbourTag = kWordTag + 1;
constexpr size_t kWordRoom = 128;

uint64_t access_for(uint64_t caps) {
  uint64_t access = FI_SEND | FI_RECV;
  if (caps & (FI_RMA | FI_ATOMIC)) access |= FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
  return access;
}

Fid<fid_cq> open_cq_for(const Domain& domain, Waiting waiting) {
  if (waiting != Waiting::kSleep) return domain.open_cq(FI_WAIT_NONE);
  try {
    return domain.open_cq(FI_WAIT_FD);  // given a choice, some providers spin
  } catch (const std::runtime_error& error) {
    throw Unavailable(fmt::format("it cannot sleep on FI_WAIT_FD ({})", error.what()));
  }
}

}  // namespace

Pages::Pages(size_t size, bool shareable) {
  if (shareable) {
    const size_t page = sysconf(_SC_PAGESIZE);
    size = (size + page - 1) / page * page;
    file_ = Fd(memfd_create("netshm-bench", MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");
    check_errno(ftruncate(file_.get(), static_cast<off_t>(size)), "sizing a memfd");
    check_errno(fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK), "sealing a memfd");
  }
  const int kind = shareable ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, kind | MAP_POPULATE, file_.get(), 0);
  check_errno(start == MAP_FAILED ? -1 : 0, fmt::format("mapping {} bytes", size));
  bytes_ = {static_cast<std::byte*>(start), size};
}

Pages::~Pages() { munmap(bytes_.data(), bytes_.size()); }

void throw_cq_error(fid_cq* cq, ssize_t result) {
  fi_cq_err_entry entry{};
  if (result == -FI_EAVAIL && fi_cq_readerr(cq, &entry, 0) > 0) {
    std::array<char, 256> text{};
    const char* cause =
        fi_cq_strerror(cq, entry.prov_errno, entry.err_data, text.data(), text.size());
    throw std::runtime_error(
        fmt::format("an operation failed: {} ({})", fi_strerror(entry.err), cause ? cause : ""));
  }
  throw_fabric_error(result, "fi_cq_read");
}

std::string path_between(const std::optional<netshm_stats>& before,
                         const std::optional<netshm_stats>& now) {
  if (!before || !now) return "";
  const auto used = [](const netshm_path_stats& then, const netshm_path_stats& since) {
    return since.tx_messages + since.rx_messages > then.tx_messages + then.rx_messages;
  };
  std::vector<std::string_view> paths;
  if (used(before->shm, now->shm)) paths.emplace_back("shm");
  if (used(before->net, now->net)) paths.emplace_back("net");
  return fmt::to_string(fmt::join(paths, "+"));
}

Endpoint::Endpoint(Domain& domain, const Config& config)
    : memory_(config.memory + kWordRoom, config.shareable),
      contexts_(config.operations + 1),
      cq_(open_cq_for(domain, config.waiting)),
      word_(memory_.bytes().last(sizeof(uint64_t)).data()),
      inject_size_(domain.info().tx_attr->inject_size),
      waiting_(config.waiting) {
  if (config.selective_completion) domain.info().tx_attr->op_flags |= FI_COMPLETION;
  endpoint_ = open_fid<fid_ep>("fi_endpoint", [&](auto out) {
    return fi_endpoint(domain.get(), &domain.info(), out, nullptr);
  });
  if (config.forbid_shared_memory) {
    const bool permitted = false;
    check(fi_setopt(&get()->fid, FI_OPT_ENDPOINT, FI_OPT_SHARED_MEMORY_PERMITTED, &permitted,
                    sizeof permitted),
          "forbidding shared memory");
  }
  check(fi_ep_bind(get(), &domain.av()->fid, 0), "binding the address vector");
  const auto bind_cq = [&](uint64_t flags) {
    check(fi_ep_bind(get(), &cq()->fid, flags), "binding the completion queue");
  };
  if (config.selective_completion) bind_cq(FI_TRANSMIT | FI_SELECTIVE_COMPLETION);
  bind_cq(config.selective_completion ? FI_RECV : FI_TRANSMIT | FI_RECV);
  if (domain.eq()) check(fi_ep_bind(get(), &domain.eq()->fid, 0), "binding the event queue");
  check(fi_enable(get()), "fi_enable");

  region_ = domain.register_memory(memory_.bytes(), access_for(domain.info().caps), *get());
  if (region_) word_descriptor_ = descriptor_ = fi_mr_desc(region_.get());
  if (config.on_gpu) {
    gpu_memory_.emplace(config.memory);
    word_region_ = std::exchange(
        region_, domain.register_memory({memory(), config.memory}, access_for(domain.info().caps),
                                        *get(), FI_HMEM_CUDA));
    descriptor_ = fi_mr_desc(region_.get());
    inject_size_ = 0;  // fi_inject takes no descriptor
  }
  if (domain.info().domain_attr->mr_mode & FI_MR_VIRT_ADDR) {
    remote_base_ = reinterpret_cast<uint64_t>(memory());
  }
}

void Endpoint::tell(fi_addr_t peer, uint64_t word) {
  memcpy(word_, &word, sizeof word);
  send(peer, word_, sizeof word, kWordTag);
  drain();
}

uint64_t Endpoint::hear() {
  uint64_t word = 0;
  receive(word_, sizeof word, kWordTag);
  drain();
  memcpy(&word, word_, sizeof word);
  return word;
}

void Endpoint::deliver_to(Endpoint& other, fi_addr_t its_address) {
  other.receive(other.word_, sizeof(uint64_t), kNeighbourTag);
  post("fi_tsend", [&](void* context) {
    other.progress();  // a provider may refuse until the other side has accepted a connection
    return fi_tsend(get(), word_, sizeof(uint64_t), word_descriptor_, its_address, kNeighbourTag,
                    context);
  });
  while (pending_ + other.pending_ > 0) {
    progress();
    other.progress();
  }
  next_context_ = other.next_context_ = 0;
}

void Endpoint::make_room(ssize_t result, const char* what) {
  if (result != -FI_EAGAIN) throw_fabric_error(result, what);
  // Never sleep here: not every provider wakes its user when there is room again.
  if (!progress() && waiting_ != Waiting::kSpin) sched_yield();
}

void Endpoint::rest() {
  if (waiting_ == Waiting::kYield) {
    sched_yield();
    return;
  }
  const ssize_t result = fi_cq_sread(cq(), entries_.data(), entries_.size(), nullptr, -1);
  if (result != -FI_EINTR) count(result);
}

std::vector<fi_addr_t> meet_all(const Rank& rank, const Domain& domain, const Endpoint& endpoint) {
  std::vector<fi_addr_t> peers;
  for (const std::string& address : rank.gather(endpoint.address())) {
    peers.push_back(domain.insert(address));
  }
  rank.barrier();  // some providers drop what comes from an address that they do not know yet
  return peers;
}

}  // namespace netshm::tool
