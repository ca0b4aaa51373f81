#pragma once

#include "prov_efa_like/verbs/port_watcher.hpp"
#include "prov_efa_like/verbs/registrar.hpp"

namespace netshm::net::verbs {

/// The open device of a port, with all that the contexts of a domain share. Thread-safe.
class Adapter {
 public:
  /// `settings` outlives it.
  Adapter(Port its_port, const Settings& settings);
  ~Adapter();

  ibv_context* context() const { return context_.get(); }
  ibv_pd* domain() const { return domain_.get(); }
  PortState state() const { return watcher_.state(); }

  Registrar& registrar() { return registrar_; }
  /// For calls that do not wait for the network. It has one thread, so memory that is let go is
  /// unpinned before more is pinned.
  Worker& local_worker() { return *local_worker_; }
  /// For calls that may wait for ARP.
  Worker& resolver() { return *resolver_; }
  /// The same for hosts that have been silent, which must not keep first contacts waiting.
  Worker& second_resolver() { return *second_resolver_; }

  const Port port;

 private:
  const Owned<ibv_context, ibv_close_device> context_;
  const BorrowedDescriptor commands_;
  const BorrowedDescriptor events_;
  const ProtectionDomain domain_;
  const PortWatcher watcher_;
  std::optional<Worker> local_worker_;
  std::optional<Worker> resolver_;
  std::optional<Worker> second_resolver_;
  Registrar registrar_;
};

/// One context's place on an adapter: how it is woken, and how its packets are marked.
class Attachment {
 public:
  /// Throws if the settings do not suit the port.
  Attachment(Adapter& its_adapter, const Settings& settings);

  const Port& port() const { return adapter.port; }
  ibv_ah_attr route_to(const UdAddress& peer, const PortState& state) const;

  Adapter& adapter;
  const std::shared_ptr<CompletionChannel> channel;
  const std::shared_ptr<Doorbell> doorbell = std::make_shared<Doorbell>();

 private:
  const uint8_t traffic_class_;
  const uint8_t service_level_;
};

}  // namespace netshm::net::verbs
