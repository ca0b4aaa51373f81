// One of the two processes that replay a client. The replays beside this file make the calls that
// tell one client from another, and leave the rest to this class. Whatever fails, throws.
#pragma once

#include <netshm/compat.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <deque>
#include <span>

#include "tools/bench/channel.hpp"
#include "tools/support/fabric.hpp"

// Each of these is named by its own text, so that the report cannot drift from what was done.
#define NETSHM_DEMAND(assignment)                          \
  Demand {                                                 \
#assignment, [](fi_info & hints) { hints.assignment; } \
  }
#define NETSHM_CALL(...) check(__VA_ARGS__, #__VA_ARGS__)
#define NETSHM_POST(rank, ...) (rank).post([&]() -> ssize_t { return __VA_ARGS__; }, #__VA_ARGS__)
#define NETSHM_EXPECT(...) expect(__VA_ARGS__, #__VA_ARGS__)

namespace netshm::tool::replay {

inline constexpr int kBasicRegistration = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
inline constexpr uint64_t kRemoteAccess = FI_REMOTE_READ | FI_REMOTE_WRITE;
/// Long enough for a rendezvous on every path.
inline constexpr size_t kBulkSize = 300'000;

void expect(bool holds, const char* what);

/// One demand among a client's hints.
struct Demand {
  const char* field;
  void (*apply)(fi_info& hints);
};

/// One call of fi_getinfo.
struct Query {
  uint32_t api_version;
  std::string provider;  ///< empty if the client leaves that to FI_PROVIDER
  int mr_mode;           ///< what the client can put up with
  std::vector<Demand> demands;
  fid_domain* domain = nullptr;
  /// If not empty, the client takes only an entry of this name.
  std::string known_as;
  /// The entry whose capabilities it asks back for, as MPICH does.
  const fi_info* echoed = nullptr;
};

using Buffer = std::span<std::byte>;

/// Registered memory, and what the other rank needs in order to reach its own counterpart.
struct Window {
  Buffer local;
  fid_mr* region;
  uint64_t remote_address;
  uint64_t remote_key;
};

/// What a rank says when it only failed because the other did.
inline constexpr std::string_view kOtherRankGone = "the other rank has ended";

class Rank {
 public:
  Rank(int id, const Channel& other) : id_(id), other_(other) {}

  bool first() const { return id_ == 0; }
  /// What was done, for the report.
  std::string summary() const;

  /// The first entry that suits. If there is none, the error names the demands at fault.
  fi_info& find_entry(const Query& query);
  /// The same, for a query that the client can do without. It is null if there is none.
  fi_info* try_entry(const Query& query);
  void open_domain(fi_info& entry);
  fid_av* open_av(fi_av_attr attr) const;
  fid_cq* open_cq(fi_cq_attr attr);
  fid_cntr* open_counter() const;
  fid_ep* open_endpoint(fi_info& entry) const;
  /// In this order. What netshm's endpoints among them have carried goes into the summary.
  void close(std::initializer_list<fid*> objects);

  // Both ranks call these together.
  /// Inserts the other rank's counterpart of `endpoint`. The client has `room` bytes for a name.
  fi_addr_t insert_other(fid_ep* endpoint, fid_av* av, size_t room = FI_NAME_MAX);
  Window open_window(size_t size, uint64_t access, uint64_t key);
  std::string exchange(std::string_view mine);
  void barrier() { exchange({}); }

  /// These last as long as the rank. A payload holds bytes that only this rank would write.
  Buffer space(size_t size) { return buffers_.emplace_back(size); }
  Buffer payload(size_t size);
  void expect_own_payload(Buffer bytes) const;
  void expect_others_payload(Buffer bytes) const;

  /// Drives every queue until `done`, or throws after some seconds.
  void wait_until(std::string_view what, const std::function<bool()>& done);
  /// Repeats a call for as long as it gives -FI_EAGAIN.
  void post(const std::function<ssize_t()>& call, const char* what);
  /// The completion of one operation. Others that come first are kept for later.
  fi_cq_tagged_entry await(fid_cq* queue, const void* context);

  /// Writes a payload into the other's window and reads it back, each with a completion.
  void write_and_read(fid_ep* endpoint, fid_cq* queue, fi_addr_t other, const Window& window);
  /// Posts one buffer for many untagged messages. Its start is the context.
  Buffer post_multi_receive(fid_ep* endpoint, size_t size);

  fid_fabric* fabric = nullptr;
  fid_domain* domain = nullptr;

 private:
  const int id_;
  const Channel& other_;
  std::vector<Info> entries_;
  const fi_info* opened_ = nullptr;
  std::deque<std::vector<std::byte>> buffers_;
  std::vector<fid_cq*> queues_;
  std::vector<fi_cq_tagged_entry> kept_;
  uint64_t net_bytes_ = 0;
  uint64_t shm_bytes_ = 0;
};

// The replays.
void mpich_4(Rank& rank);
void mpich_5(Rank& rank);
void mvapich(Rank& rank);
void intel_mpi(Rank& rank);
void open_mpi_cm(Rank& rank);
void open_mpi_ob1(Rank& rank);
void nccl_plugin(Rank& rank);
void open_shmem(Rank& rank);
void gasnet(Rank& rank);
void mercury_over_shm(Rank& rank);
void mercury_over_tcp(Rank& rank);
void lci(Rank& rank);

}  // namespace netshm::tool::replay
