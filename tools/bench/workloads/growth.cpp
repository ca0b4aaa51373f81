// What each of many things costs, at some number of them and at ten times that.
#include <malloc.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_trigger.h>
#include <unistd.h>

#include <limits>
#include <list>
#include <map>
#include <thread>

#include "netshm/collective.h"
#include "tools/bench/endpoint.hpp"
#include "tools/bench/usage.hpp"
#include "tools/bench/workload.hpp"

namespace netshm::tool {
namespace {

constexpr size_t kGrowth = 10;
constexpr uint64_t kAddressTag = 1;
constexpr uint64_t kUnusedTag = 2;
constexpr size_t kAddressRoom = 256;

/// Figures come in pairs, "NAME" and "NAME_x10".
class Figures {
 public:
  /// Calls `measure` with a tenth of `most` and with all of it. A provider that lacks something
  /// gets no figures for that.
  void add(const std::string& name, const char* unit, size_t most,
           const std::function<double(size_t)>& measure) {
    try {
      const double few = measure(std::max<size_t>(most / kGrowth, 1));
      const double many = measure(most);
      all.insert(all.end(), {{name, few, unit}, {name + "_x10", many, unit}});
    } catch (const Unavailable&) {
      return;
    }
  }

  std::vector<Figure> all;
};

/// Nanoseconds of this process's processor time for each of `count`, in the best of three runs.
double cost_of_each(size_t count, const std::function<void()>& all) {
  double best = std::numeric_limits<double>::max();
  for (int run = 0; run < 3; ++run) {
    const Seconds before = processor_time();
    all();
    best = std::min(best, (processor_time() - before).count());
  }
  return best * 1e9 / static_cast<double>(count);
}

/// So many more endpoints on the queue of `first`.
std::vector<Fid<fid_ep>> open_beside(const Endpoint& first, const Domain& domain, size_t count) {
  std::vector<Fid<fid_ep>> all;
  while (all.size() < count) {
    fid_ep* endpoint =
        all
            .emplace_back(open_fid<fid_ep>(
                "fi_endpoint",
                [&](auto out) { return fi_endpoint(domain.get(), &domain.info(), out, nullptr); }))
            .get();
    check(fi_ep_bind(endpoint, &domain.av()->fid, 0), "binding the address vector");
    check(fi_ep_bind(endpoint, &first.cq()->fid, FI_TRANSMIT | FI_RECV), "binding the queue");
    check(fi_enable(endpoint), "fi_enable");
  }
  return all;
}

Fid<fid_cntr> open_counter(const Domain& domain) {
  fi_cntr_attr attr{};
  return open_fid<fid_cntr>(
      "fi_cntr_open", [&](auto out) { return fi_cntr_open(domain.get(), &attr, out, nullptr); });
}

// Things within one process.

double cost_of_endpoints(const Rank& rank, size_t count) {
  Domain domain(rank, {});
  const Endpoint first(domain, {});
  return cost_of_each(count, [&] { open_beside(first, domain, count); });
}

/// Each is registered and closed, beside a hundredth as many endpoints.
double cost_of_regions(const Rank& rank, size_t count) {
  Domain domain(rank, {.caps = FI_RMA});
  const Endpoint first(domain, {.memory = 8});
  const auto others = open_beside(first, domain, count / 100);
  return cost_of_each(count, [&] {
    std::vector<Fid<fid_mr>> regions(count);
    for (auto& each : regions)
      each = domain.register_memory({first.memory(), 8}, FI_REMOTE_WRITE, *first.get());
  });
}

/// Each is opened, bound to a region and closed.
double cost_of_counters(const Rank& rank, size_t count) {
  Domain domain(rank, {.caps = FI_RMA | FI_RMA_EVENT});
  const Endpoint endpoint(domain, {.memory = 8});
  return cost_of_each(count, [&] {
    std::vector<Fid<fid_cntr>> counters(count);
    std::vector<Fid<fid_mr>> regions;
    for (auto& each : counters) {
      each = open_counter(domain);
      regions.push_back(
          domain.register_memory({endpoint.memory(), 8}, FI_REMOTE_WRITE, *endpoint.get()));
      check(fi_mr_bind(regions.back().get(), &each->fid, FI_REMOTE_WRITE), "fi_mr_bind");
    }
  });
}

/// One fi_poll of a set with so many counters, none of which changes.
double cost_of_poll_set(const Rank& rank, size_t count) {
  constexpr size_t kPolls = 10'000;
  const Domain domain(rank, {});
  std::vector<Fid<fid_cntr>> counters(count);
  fi_poll_attr attr{};
  const auto set = open_fid<fid_poll>(
      "fi_poll_open", [&](auto out) { return fi_poll_open(domain.get(), &attr, out); });
  for (auto& each : counters) {
    each = open_counter(domain);
    check(fi_poll_add(set.get(), &each->fid, 0), "fi_poll_add");
  }
  const double cost = cost_of_each(kPolls, [&] {
    void* context = nullptr;
    for (size_t i = 0; i < kPolls; ++i) fi_poll(set.get(), &context, 1);
  });
  for (const auto& each : counters) check(fi_poll_del(set.get(), &each->fid, 0), "fi_poll_del");
  return cost;
}

/// Each waits on a counter of its own, and then sends to its own endpoint.
double cost_of_triggers(const Rank& rank, size_t count) {
  Domain domain(rank, {.caps = FI_TRIGGER});
  std::vector<Fid<fid_cntr>> counters(count);
  std::vector<fi_triggered_context2> triggers(count);
  Endpoint endpoint(domain, {.operations = 2 * count});
  const fi_addr_t self = domain.insert(endpoint.address());
  for (auto& each : counters) each = open_counter(domain);
  uint64_t threshold = 0;
  return cost_of_each(count, [&] {
    ++threshold;
    for (size_t i = 0; i < count; ++i) {
      triggers[i].trigger.threshold = {counters[i].get(), threshold};
      const fi_msg_tagged message{.addr = self, .context = &triggers[i]};
      endpoint.receive(nullptr, 0, 0);
      endpoint.post("a triggered send", [&](void*) {
        return fi_tsendmsg(endpoint.get(), &message, FI_TRIGGER | FI_COMPLETION);
      });
    }
    for (const auto& each : counters) {
      check(fi_cntr_add(each.get(), 1), "fi_cntr_add");
      endpoint.progress();
    }
    endpoint.drain();
  });
}

/// Each is made, used for a barrier and closed. It has one member.
double cost_of_groups(const Rank& rank, size_t count) {
  Domain domain(rank, {.caps = FI_COLLECTIVE});
  Endpoint endpoint(domain, {});
  fi_addr_t self = domain.insert(endpoint.address());
  fid* const handle = &endpoint.get()->fid;
  netshm_ops_collective* ops = nullptr;
  check(fi_open_ops(handle, NETSHM_OPS_COLLECTIVE, 0, reinterpret_cast<void**>(&ops), nullptr),
        "fi_open_ops");
  return cost_of_each(count, [&] {
    std::vector<Fid<fid_mc>> groups(count);
    for (uint64_t id = 0; id < count; ++id) {
      const netshm_group_attr attr{.id = id, .size = 1, .members = &self};
      groups[id] = open_fid<fid_mc>(
          "create_group", [&](auto out) { return ops->create_group(handle, &attr, out, nullptr); });
    }
    for (const auto& each : groups) {
      endpoint.post("fi_barrier", [&](void* context) {
        return fi_barrier(endpoint.get(), fi_mc_addr(each.get()), context);
      });
      endpoint.drain();
    }
  });
}

// Things between the two ranks. The first has the figures.

/// The median round trip, in nanoseconds, with so many unused endpoints on the first rank's queue.
double round_trip_beside(const Rank& rank, Waiting waiting, size_t idle) {
  constexpr int kTripsPerBatch = 64;
  Domain domain(rank, {});
  Endpoint endpoint(
      domain,
      {.waiting = waiting == Waiting::kSpin && rank.shares_its_core() ? Waiting::kYield : waiting});
  const auto unused = open_beside(endpoint, domain, rank.index == 0 ? idle : 0);
  const fi_addr_t peer = meet_all(rank, domain, endpoint)[rank.index ^ 1];
  std::vector<double> times;
  if (rank.index == 1) {
    while (endpoint.hear() != 0) endpoint.tell(peer, 1);
  } else {
    for (const auto end = after(2 * rank.parameters.duration);
         times.size() < 8 || Clock::now() < end;) {
      const auto start = Clock::now();
      for (int trip = 0; trip < kTripsPerBatch; ++trip) {
        endpoint.tell(peer, 1);
        endpoint.hear();
      }
      times.push_back(Seconds(Clock::now() - start).count() * 1e9 / kTripsPerBatch);
    }
    endpoint.tell(peer, 0);
  }
  rank.barrier(endpoint.idle());
  return times.empty() ? 0 : quantile(times, 0.5);
}

/// The first rank's endpoint, which sleeps, and the second rank's clients. Each of those sends its
/// address, and gets an answer.
class Service {
 public:
  Service(const Rank& rank, size_t clients) : rank_(rank) {
    if (rank.index == 0) {
      domain_.emplace(rank, Needs{.caps = FI_DIRECTED_RECV, .addresses = clients});
      server_.emplace(*domain_, Endpoint::Config{kAddressRoom, clients + 1, Waiting::kSleep});
    }
    address_ = rank.gather(server_ ? server_->address() : "")[0];
  }

  /// On the second rank. The result has the clients, which stay open for as long as it lives.
  auto call(size_t count) const {
    struct Clients {
      Domain domain;
      std::list<Endpoint> endpoints;
    };
    std::unique_ptr<Clients> clients(new Clients{{rank_, {}}, {}});
    const fi_addr_t server = clients->domain.insert(address_);
    while (clients->endpoints.size() < count) {
      Endpoint& client = clients->endpoints.emplace_back(
          clients->domain, Endpoint::Config{kAddressRoom, 4, Waiting::kYield});
      client.address().copy(reinterpret_cast<char*>(client.memory()), kAddressRoom);
      client.send(server, client.memory(), kAddressRoom, kAddressTag);
      client.hear();
    }
    return clients;
  }

  /// On the first. Returns the processor time for each, in nanoseconds.
  double serve(size_t count, const std::function<void(fi_addr_t)>& afterwards) {
    const Seconds before = processor_time();
    for (size_t i = 0; i < count; ++i) {
      server_->receive(server_->memory(), kAddressRoom, kAddressTag);
      server_->drain();
      const fi_addr_t client =
          domain_->insert({reinterpret_cast<char*>(server_->memory()), kAddressRoom});
      server_->tell(client, 0);
      afterwards(client);
    }
    return (processor_time() - before).count() * 1e9 / static_cast<double>(count);
  }

  /// The share of a core, in percent, that the first rank uses asleep, once it has settled.
  double cost_of_sleep() {
    const auto sleep_for = [this](Seconds time) {
      fi_cq_entry entry{};
      for (const auto end = after(time); Clock::now() < end;)
        fi_cq_sread(server_->cq(), &entry, 1, nullptr, static_cast<int>(time.count() * 1000));
    };
    const Seconds time = 20 * rank_.parameters.duration;
    sleep_for(time / 2);
    const Seconds before = processor_time();
    sleep_for(time);
    return 100 * ((processor_time() - before) / time);
  }

  Endpoint& server() { return *server_; }
  fid_av* av() const { return domain_->av(); }

 private:
  const Rank& rank_;
  std::optional<Domain> domain_;
  std::optional<Endpoint> server_;
  std::string address_;
};

struct ServerCosts {
  double call = 0;   ///< nanoseconds
  double sleep = 0;  ///< percent of a core
};

/// The server ends up with a directed receive from each peer.
ServerCosts cost_of_peers(const Rank& rank, size_t count) {
  Service service(rank, count);
  if (rank.index == 1) {
    const auto clients = service.call(count);
    rank.barrier();
    return {};
  }
  std::vector<fi_addr_t> peers;
  const double call = service.serve(count, [&](fi_addr_t peer) { peers.push_back(peer); });
  for (const fi_addr_t peer : peers) service.server().receive(nullptr, 0, kUnusedTag, peer);
  const double sleep = service.cost_of_sleep();
  rank.barrier();
  return {call, sleep};
}

/// The clients' processes end without a close, and the server removes each address after its
/// answer.
ServerCosts cost_of_dead_clients(const Rank& rank, size_t count) {
  constexpr size_t kClientsPerProcess = 100;
  Service service(rank, 1);
  for (size_t done = 0; rank.index == 1 && done < count; done += kClientsPerProcess) {
    Child child([&]() -> int {
      const auto clients = service.call(std::min(count - done, kClientsPerProcess));
      std::this_thread::sleep_for(std::chrono::milliseconds(10));  // for the last acknowledgements
      _exit(0);
    });
    child.wait();
    if (child.exit_code() != 0) throw std::runtime_error("a client has failed");
  }
  ServerCosts costs;
  if (rank.index == 0) {
    costs.call = service.serve(count, [&](fi_addr_t client) {
      check(fi_av_remove(service.av(), &client, 1, 0), "fi_av_remove");
    });
    costs.sleep = service.cost_of_sleep();
  }
  rank.barrier();
  return costs;
}

class Growth final : public Workload {
 public:
  explicit Growth(const Rank& rank) : rank_(rank), count_(rank.parameters.count) {}

  Sample run(size_t) override {
    const std::string entry = choose_entry(rank_, {})->fabric_attr->prov_name;
    for (const auto& [name, waiting] :
         {std::pair{"polling", Waiting::kSpin}, {"sleeping", Waiting::kSleep}}) {
      const auto beside = [this, how = waiting](size_t idle) {
        return round_trip_beside(rank_, how, idle);
      };
      figures_.all.push_back({name + std::string("_alone"), beside(0), "ns"});
      figures_.add(name, "ns", count_, beside);
    }
    add_server("peer", count_, cost_of_peers);
    add_server("dead_client", kGrowth * count_, cost_of_dead_clients);
    if (rank_.index == 0) {
      // Or only the larger number would give its memory back between runs, and fault it in again.
      mallopt(M_TRIM_THRESHOLD, std::numeric_limits<int>::max());
      add_local("endpoint", count_, cost_of_endpoints);
      add_local("region", 100 * count_, cost_of_regions);
      add_local("counter", kGrowth * count_, cost_of_counters);
      add_local("poll_set", count_, cost_of_poll_set);
      add_local("trigger", kGrowth * count_, cost_of_triggers);
      add_local("group", kGrowth * count_, cost_of_groups);
    }
    rank_.barrier();
    return {figures_.all, entry};
  }

 private:
  void add_local(const std::string& name, size_t most, double (*cost)(const Rank&, size_t)) {
    figures_.add(name, "ns", most, [&](size_t count) { return cost(rank_, count); });
  }

  void add_server(const std::string& name, size_t most, ServerCosts (*cost)(const Rank&, size_t)) {
    std::map<size_t, ServerCosts> costs;
    figures_.add(name, "ns", most,
                 [&](size_t count) { return (costs[count] = cost(rank_, count)).call; });
    if (costs.size() == 2)
      figures_.add(name + "s_asleep", "%", most, [&](size_t count) { return costs[count].sleep; });
  }

  const Rank& rank_;
  const size_t count_;
  Figures figures_;
};

}  // namespace

std::unique_ptr<Workload> start_scale(const Rank& rank) { return std::make_unique<Growth>(rank); }

}  // namespace netshm::tool
