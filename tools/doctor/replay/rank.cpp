#include "tools/doctor/replay/rank.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sched.h>

#include <algorithm>
#include <cstring>

#include "tools/bench/pattern.hpp"

namespace netshm::tool::replay {
namespace {

constexpr Seconds kPatience{10};

Info ask_with(const Query& query, std::span<const Demand> demands) {
  const Info hints = rdm_hints(query.provider);
  if (query.provider.empty()) free(std::exchange(hints->fabric_attr->prov_name, nullptr));
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->domain_attr->mr_mode = query.mr_mode;
  hints->domain_attr->domain = query.domain;
  if (query.echoed) hints->caps = query.echoed->caps;
  for (const Demand& demand : demands) demand.apply(*hints);
  const Info all = get_info(hints.get(), std::min(query.api_version, fi_version()));
  for (const fi_info* entry = all.get(); entry; entry = entry->next) {
    if (query.known_as.empty() || query.known_as == entry->fabric_attr->prov_name) {
      return Info(fi_dupinfo(entry));
    }
  }
  return nullptr;
}

/// Adds the demands one by one, and so also finds those that fail only together with earlier ones.
std::string why_refused(const Query& query) {
  if (!ask_with(query, {})) return "there is no entry at all for it";
  std::vector<Demand> met;
  std::vector<const char*> refused;
  for (const Demand& demand : query.demands) {
    met.push_back(demand);
    if (ask_with(query, met)) continue;
    met.pop_back();
    refused.push_back(demand.field);
  }
  return fmt::format("refused: {}", fmt::join(refused, "; "));
}

[[noreturn]] void throw_completion_error(fid_cq* queue) {
  fi_cq_err_entry error{};
  NETSHM_CALL(fi_cq_readerr(queue, &error, 0));
  throw std::runtime_error(
      fmt::format("an operation failed: {}",
                  fi_cq_strerror(queue, error.prov_errno, error.err_data, nullptr, 0)));
}

}  // namespace

void expect(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(fmt::format("it needs {}", what));
}

std::string Rank::summary() const {
  if (net_bytes_ + shm_bytes_ == 0) {
    throw std::runtime_error(
        fmt::format("its hints bring a {} that is not netshm's", opened_->fabric_attr->prov_name));
  }
  return fmt::format("its hints bring {} on {}, and its transfers over {} are verified",
                     opened_->fabric_attr->prov_name, opened_->domain_attr->name,
                     shm_bytes_ > net_bytes_ ? "shm" : "net");
}

fi_info* Rank::try_entry(const Query& query) {
  Info entry = ask_with(query, query.demands);
  return entry ? entries_.emplace_back(std::move(entry)).get() : nullptr;
}

fi_info& Rank::find_entry(const Query& query) {
  fi_info* entry = try_entry(query);
  if (!entry) throw std::runtime_error(why_refused(query));
  return *entry;
}

void Rank::open_domain(fi_info& entry) {
  opened_ = &entry;
  NETSHM_CALL(fi_fabric(entry.fabric_attr, &fabric, nullptr));
  NETSHM_CALL(fi_domain(fabric, &entry, &domain, nullptr));
}

fid_av* Rank::open_av(fi_av_attr attr) const {
  fid_av* av = nullptr;
  NETSHM_CALL(fi_av_open(domain, &attr, &av, nullptr));
  return av;
}

fid_cq* Rank::open_cq(fi_cq_attr attr) {
  fid_cq* queue = nullptr;
  NETSHM_CALL(fi_cq_open(domain, &attr, &queue, nullptr));
  return queues_.emplace_back(queue);
}

fid_cntr* Rank::open_counter() const {
  fi_cntr_attr attr{.events = FI_CNTR_EVENTS_COMP, .wait_obj = FI_WAIT_UNSPEC};
  fid_cntr* counter = nullptr;
  NETSHM_CALL(fi_cntr_open(domain, &attr, &counter, nullptr));
  return counter;
}

fid_ep* Rank::open_endpoint(fi_info& entry) const {
  fid_ep* endpoint = nullptr;
  NETSHM_CALL(fi_endpoint(domain, &entry, &endpoint, nullptr));
  return endpoint;
}

void Rank::close(std::initializer_list<fid*> objects) {
  for (fid* object : objects) {
    if (const auto stats = read_stats(*object)) {
      net_bytes_ += stats->net.tx_bytes;
      shm_bytes_ += stats->shm.tx_bytes;
    }
    std::erase_if(queues_, [object](fid_cq* queue) { return &queue->fid == object; });
    const std::string call = fmt::format("fi_close of an object of class {}", object->fclass);
    check(fi_close(object), call);
  }
}

std::string Rank::exchange(std::string_view mine) {
  other_.send(Frame::Kind::kGather, mine);
  wait_until("the other rank", [this] { return other_.socket().readable_by(Clock::now()); });
  const auto theirs = other_.receive();
  if (!theirs) throw std::runtime_error(std::string(kOtherRankGone));
  return theirs->body;
}

fi_addr_t Rank::insert_other(fid_ep* endpoint, fid_av* av, size_t room) {
  std::string name(room, '\0');
  NETSHM_CALL(fi_getname(&endpoint->fid, name.data(), &room));
  fi_addr_t other = FI_ADDR_NOTAVAIL;
  NETSHM_EXPECT(fi_av_insert(av, exchange(name).data(), 1, &other, 0, nullptr) == 1);
  return other;
}

Window Rank::open_window(size_t size, uint64_t access, uint64_t key) {
  Window window{.local = space(size)};
  NETSHM_CALL(
      fi_mr_reg(domain, window.local.data(), size, access, 0, key, 0, &window.region, nullptr));
  const bool virtual_addresses = opened_->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
  const auto start = virtual_addresses ? reinterpret_cast<uintptr_t>(window.local.data()) : 0;
  window.remote_address = std::stoull(exchange(std::to_string(start)));
  window.remote_key = std::stoull(exchange(std::to_string(fi_mr_key(window.region))));
  return window;
}

Buffer Rank::payload(size_t size) {
  const Buffer bytes = space(size);
  fill_pattern(bytes, id_);
  return bytes;
}

void Rank::expect_own_payload(Buffer bytes) const { check_pattern(bytes, id_); }
void Rank::expect_others_payload(Buffer bytes) const { check_pattern(bytes, 1 - id_); }

void Rank::wait_until(std::string_view what, const std::function<bool()>& done) {
  for (const auto deadline = after(kPatience); !done(); sched_yield()) {
    if (Clock::now() > deadline) throw std::runtime_error(fmt::format("it hangs on {}", what));
    for (fid_cq* queue : queues_) {
      if (fi_cq_read(queue, nullptr, 0) == -FI_EAVAIL) throw_completion_error(queue);
    }
  }
}

void Rank::post(const std::function<ssize_t()>& call, const char* what) {
  ssize_t result = 0;
  wait_until(what, [&] { return (result = call()) != -FI_EAGAIN; });
  check(result, what);
}

fi_cq_tagged_entry Rank::await(fid_cq* queue, const void* context) {
  const auto wanted = [&] {
    return std::ranges::find(kept_, context, &fi_cq_tagged_entry::op_context);
  };
  wait_until("a completion", [&] {
    fi_cq_tagged_entry entry{};  // every other format is a prefix of this one
    if (fi_cq_read(queue, &entry, 1) == 1) kept_.push_back(entry);
    return wanted() != kept_.end();
  });
  const fi_cq_tagged_entry found = *wanted();
  kept_.erase(wanted());
  return found;
}

void Rank::write_and_read(fid_ep* endpoint, fid_cq* queue, fi_addr_t other, const Window& window) {
  const size_t size = window.local.size();
  const fi_rma_iov remote{window.remote_address, size, window.remote_key};
  iovec local{payload(size).data(), size};
  const fi_msg_rma access{&local, nullptr, 1, other, &remote, 1, &local};
  NETSHM_POST(*this, fi_writemsg(endpoint, &access, FI_COMPLETION | FI_DELIVERY_COMPLETE));
  await(queue, &local);
  const Buffer copy = space(size);
  local.iov_base = copy.data();
  NETSHM_POST(*this, fi_readmsg(endpoint, &access, FI_COMPLETION));
  await(queue, &local);
  expect_own_payload(copy);
  barrier();
  expect_others_payload(window.local);
}

Buffer Rank::post_multi_receive(fid_ep* endpoint, size_t size) {
  const Buffer bytes = space(size);
  const iovec whole{bytes.data(), size};
  const fi_msg message{&whole, nullptr, 1, FI_ADDR_UNSPEC, bytes.data()};
  NETSHM_CALL(fi_recvmsg(endpoint, &message, FI_MULTI_RECV | FI_COMPLETION));
  return bytes;
}

}  // namespace netshm::tool::replay
