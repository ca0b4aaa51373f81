// Owners of libfabric's objects. Each converts to its libfabric pointer, so that a test makes the
// calls under test itself. A constructor throws when libfabric refuses.
#pragma once

#include <netshm/compat.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "fabtests/support/pattern.hpp"
#include "fabtests/support/waiting.hpp"

// Throws if a libfabric call returns an error; otherwise gives its result.
#define FI_CHECK(...) ::fabtest::checked((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

// The same for a call that posts an operation: it makes progress for as long as -FI_EAGAIN lasts.
#define FI_POST(...) ::fabtest::checked(FI_RETRY(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

// The first result of a call that is not -FI_EAGAIN.
#define FI_RETRY(...) ::fabtest::retried([&]() -> ssize_t { return __VA_ARGS__; }, #__VA_ARGS__)

namespace fabtest {

ssize_t checked(ssize_t result, const char* call, const char* file, int line);

template <class Call>
ssize_t retried(Call&& call, const char* text) {
  ssize_t result = 0;
  wait_until(text, [&] { return (result = call()) != -FI_EAGAIN; });
  return result;
}

template <class T>
class Fid {
 public:
  Fid() = default;
  Fid(Fid&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  ~Fid() { close(); }

  operator T*() const { return object_; }
  T* operator->() const { return object_; }
  ::fid* fid() const { return &object_->fid; }
  T** out() { return &object_; }  // for the call that opens the object

  void close() {
    if (object_ == nullptr) return;
    EXPECT_EQ(fi_close(&std::exchange(object_, nullptr)->fid), 0);
  }

 private:
  T* object_ = nullptr;
};

struct FreeInfo {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, FreeInfo>;

inline constexpr uint32_t kApiVersion = FI_VERSION(1, 17);
inline constexpr uint64_t kDefaultCaps =
    FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_SOURCE | FI_MULTI_RECV;

struct Config {
  std::string provider = target().provider;
  uint64_t caps = kDefaultCaps;
  int mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  fi_threading threading = FI_THREAD_DOMAIN;
  fi_progress progress = FI_PROGRESS_MANUAL;
  std::function<void(fi_info&)> hints;  // has the last word on them

  uint32_t version = kApiVersion;
  const char* node = nullptr;  // with `service`, the address to bind
  const char* service = nullptr;

  fi_av_attr av{.type = FI_AV_TABLE};
  fi_cq_attr cq{.format = FI_CQ_FORMAT_TAGGED};
  uint64_t cq_bind_flags = 0;  // such as FI_SELECTIVE_COMPLETION
  std::optional<bool> shared_memory;
  bool enable = true;  // false leaves room for more bindings and options
};

Info make_hints(const Config& config);
Info find_entry(const Config& config);

class Domain {
 public:
  explicit Domain(const Config& config = {});
  explicit Domain(Info entry);
  operator fid_domain*() const { return domain; }

  Info info;
  Fid<fid_fabric> fabric;
  Fid<fid_domain> domain;
};

class Av : public Fid<fid_av> {
 public:
  explicit Av(Domain& domain, fi_av_attr attr = {.type = FI_AV_TABLE});
  fi_addr_t insert(const Bytes& name);
};

// A success or an error. It has the fields that the CQ's format gives.
struct Completion : fi_cq_tagged_entry {
  fi_addr_t source = FI_ADDR_NOTAVAIL;
  int err = 0;  // positive, as in fi_cq_err_entry
  size_t olen = 0;
  Bytes err_data;
  std::string text;  // from fi_cq_strerror
};

// progress() drives it on the thread that opened it, and that thread must close it.
class Cq : public Fid<fid_cq> {
 public:
  explicit Cq(Domain& domain, fi_cq_attr attr = {.format = FI_CQ_FORMAT_TAGGED});
  ~Cq();

  std::optional<Completion> poll();
  Completion next(std::chrono::milliseconds limit = kPatience);

  // The same in fi_cq_sread, for a queue with a wait object. It throws if only `limit` woke it.
  Completion sleep_for_next(std::chrono::milliseconds limit = kPatience);

  // The completion of one operation; others are kept for later. The first form throws on an error.
  Completion wait(const void* context);
  Completion outcome(const void* context, std::chrono::milliseconds limit = kPatience);

  // Takes the next `count`, and throws on an error.
  void drain(size_t count);

  bool stays_empty(std::chrono::milliseconds time = 10ms);

 private:
  std::optional<Completion> read();

  std::deque<Completion> kept_;
};

class Counter : public Fid<fid_cntr> {
 public:
  explicit Counter(Domain& domain, fi_cntr_attr attr = {.wait_obj = FI_WAIT_UNSPEC});

  uint64_t value() const { return fi_cntr_read(*this); }
  uint64_t errors() const { return fi_cntr_readerr(*this); }
  void reach(uint64_t count) const;  // by polling
};

// What an initiator needs to know of a region.
struct Remote {
  uint64_t addr;
  uint64_t key;
};

// Zeroed memory, registered.
class Region {
 public:
  static constexpr uint64_t kAllAccess = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;

  Region(Domain& domain, size_t size, uint64_t access = kAllAccess, uint64_t flags = 0);
  Remote remote() const;

  template <class T>
  T& at(size_t index = 0) {
    return reinterpret_cast<T*>(bytes.data())[index];
  }

  Bytes bytes;
  Fid<fid_mr> mr;

 private:
  bool virtual_addresses_;
};

}  // namespace fabtest
