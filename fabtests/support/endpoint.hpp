// An endpoint with the objects that it needs, and ranks that each have one.
#pragma once

#include <netshm/stats.h>

#include "fabtests/support/objects.hpp"
#include "fabtests/support/ranks.hpp"

namespace fabtest {

Bytes name_of(fid* endpoint);
netshm_stats stats_of(fid* endpoint);
std::string description_of(fid* endpoint);

// One CQ takes both directions. Close the endpoint (`ep.close()`) before anything else that the
// test bound to it, or let keep() own that.
class Endpoint {
 public:
  explicit Endpoint(const Config& config = {});
  // On a domain that others use too, with an AV and a CQ of its own.
  Endpoint(std::shared_ptr<Domain> shared, const Config& config);
  // A sibling: on the same domain, AV and CQ.
  Endpoint(const Endpoint& sibling, const Config& config);
  Endpoint(const Endpoint&) = delete;

  operator fid_ep*() const { return ep; }
  fi_info& info() const { return *domain.info; }
  size_t inject_size() const { return info().tx_attr->inject_size; }
  Bytes name() const { return name_of(ep.fid()); }
  netshm_stats stats() const { return stats_of(ep.fid()); }
  std::string describe() const { return description_of(ep.fid()); }
  void enable() const { FI_CHECK(fi_enable(ep)); }

  // Makes an object that lives until the endpoint has closed.
  template <class T, class... Args>
  T& keep(Args&&... args) {
    auto object = std::make_shared<T>(std::forward<Args>(args)...);
    kept_.push_back(object);
    return *object;
  }
  Counter& bind_counter(uint64_t events, fi_cntr_attr attr = {.wait_obj = FI_WAIT_UNSPEC});

  // Tagged messages, to completion. receive() returns as many bytes as came.
  void send(fi_addr_t to, std::span<const uint8_t> bytes, uint64_t tag = 0);
  Bytes receive(size_t capacity, uint64_t tag = 0, fi_addr_t from = FI_ADDR_UNSPEC);

  // The same, only posted. The context of each operation is the address of its Bytes.
  void post_send(fi_addr_t to, const Bytes& bytes, uint64_t tag = 0);
  void post_receive(Bytes& bytes, uint64_t tag = 0, fi_addr_t from = FI_ADDR_UNSPEC);

 private:
  void open(const Config& config);

  std::shared_ptr<Domain> domain_;
  std::shared_ptr<Av> av_;
  std::shared_ptr<Cq> cq_;
  std::vector<std::shared_ptr<void>> kept_;

 public:
  Domain& domain = *domain_;
  Av& av = *av_;
  Cq& cq = *cq_;
  Fid<fid_ep> ep;
};

// A rank's endpoint, which knows those of all ranks.
class Node : public Endpoint {
 public:
  // Connects, unless `config.enable` is false.
  Node(Rank& self, const Config& config = {});

  // Collective: enables the endpoint and inserts every rank's address, its own too.
  void connect();

  bool first() const { return rank.id() == 0; }

  // Collective: the next rank's region.
  Remote exchange(const Region& mine);

  Rank& rank;
  std::vector<fi_addr_t> peers;  // by rank
  fi_addr_t self = FI_ADDR_NOTAVAIL;
  fi_addr_t other = FI_ADDR_NOTAVAIL;  // the next rank

 private:
  void insert_all();
};

using NodeBody = std::function<void(Node&)>;

// No endpoint closes until `body` has returned on every rank.
void run_nodes(int count, const Config& config, const NodeBody& body, const Host* host = nullptr);
void run_pair(const Config& config, const NodeBody& body);
void run_pair(const Config& config, const NodeBody& first, const NodeBody& second);

}  // namespace fabtest
