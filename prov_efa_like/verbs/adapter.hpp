#pragma once

#include "prov_efa_like/verbs/port_watcher.hpp"
#include "prov_efa_like/verbs/registrar.hpp"

namespace netshm::net::verbs {

/// The open device of a port, with all that the contexts of a domain share. Thread-safe.
class Adapter {
 public:
  /// `settings` must outlive the adapter.
  Adapter(Port its_port, const Settings& settings);

  ibv_context* context() const { return context_.get(); }
  ibv_pd* domain() const { return domain_.get(); }
  PortState state() const { return watcher_.state(); }

  Registrar& registrar() { return registrar_; }
  /// Runs the calls that do not wait for the network. It has one thread, so that released memory is
  /// unpinned before more is pinned.
  Worker& local_worker() { return local_worker_; }
  /// Runs the calls that may wait for ARP.
  Worker& resolver() { return resolver_; }
  /// Runs second and later tries to resolve a host. Such a host is often dead, and waiting for its
  /// ARP reply on resolver() would hold up first contacts with other hosts.
  Worker& second_resolver() { return second_resolver_; }

  const Port port;

 private:
  const OpenDevice context_;
  const BorrowedDescriptor commands_;
  const BorrowedDescriptor events_;
  const ProtectionDomain domain_;
  const PortWatcher watcher_;
  Registrar registrar_;
  // The workers come last, because their destructors wait for calls that use the members above.
  Worker local_worker_;
  Worker resolver_;
  Worker second_resolver_;
};

/// What one context adds to an Adapter: the descriptors that wake it, and its packets' priority.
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
