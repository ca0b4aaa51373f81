#pragma once

#include <unordered_map>

#include "core/base/assert.hpp"
#include "prov_efa_like/connections/connection.hpp"

namespace netshm::net {

/// Owns the connections of one transport, and finds them by id and by the peer's name. A name has
/// several connections only if the peer knows this endpoint by several addresses.
class ConnectionTable {
 public:
  ConnectionTable(Transport& transport, Schedule& schedule, NatTraversal& traversal,
                  DeviceState& first_rail, const Address& own_name)
      : transport_(transport),
        schedule_(schedule),
        traversal_(traversal),
        first_rail_(first_rail),
        own_name_(own_name) {}

  /// The new connection has no ids until set_ids().
  Connection& add(const ContextAddress& name) {
    // The entry comes first, because the connection refers to its key.
    const auto place = by_name_.emplace(name, nullptr);
    try {
      place->second = std::make_unique<Connection>(transport_, schedule_, traversal_, first_rail_,
                                                   place->first);
    } catch (const std::exception&) {
      by_name_.erase(place);
      throw;
    }
    return *place->second;
  }
  void set_ids(Connection& connection, uint64_t incoming, uint64_t outgoing) {
    const auto move = [&](auto& table, uint64_t& id, uint64_t to) {
      table[to] = &connection;
      if (id != to) table.erase(std::exchange(id, to));
    };
    move(by_incoming_id_, connection.incoming_id, incoming);
    move(by_outgoing_id_, connection.outgoing_id, outgoing);
  }
  /// Reports a connection that is over to the engine, and destroys it.
  void remove(Connection& connection) {
    NETSHM_ASSERT(connection.is_over());
    TransportHost& host = schedule_.host();
    const Ending& ending = connection.ending();
    std::string cause;
    succeeds(
        [&] { cause = text("{} (we are {})", ending.cause, host.format().to_text(own_name_)); });
    if (connection.session) host.closed(connection, ending.fate, ending.error, cause);
    if (RemoteReader* reader = first_rail_.device.remote_reader()) reader->forget(connection);
    by_incoming_id_.erase(connection.incoming_id);
    by_outgoing_id_.erase(connection.outgoing_id);
    last_found_ = nullptr;
    auto place = by_name_.equal_range(connection.name).first;
    while (place->second.get() != &connection) ++place;
    by_name_.erase(place);
  }

  Connection* find(uint64_t incoming_id) {
    if (last_found_ && last_found_->incoming_id == incoming_id) return last_found_;
    const auto found = by_incoming_id_.find(incoming_id);
    return found == by_incoming_id_.end() ? nullptr : last_found_ = found->second;
  }
  /// Finds the connection that sent the packet which an ICMP error quotes.
  Connection* find_sender(uint64_t outgoing_id) const {
    const auto found = by_outgoing_id_.find(outgoing_id);
    return found == by_outgoing_id_.end() ? nullptr : found->second;
  }
  std::vector<Connection*> named(const ContextAddress& name) const {
    std::vector<Connection*> found;
    for (auto [next, end] = by_name_.equal_range(name); next != end; ++next)
      found.push_back(next->second.get());
    return found;
  }
  template <class Visit>
  void for_each(Visit&& visit) const {
    for (const auto& [name, connection] : by_name_) visit(*connection);
  }
  bool empty() const { return by_name_.empty(); }

 private:
  Transport& transport_;
  Schedule& schedule_;
  NatTraversal& traversal_;
  DeviceState& first_rail_;
  const Address own_name_;
  Connection* last_found_ = nullptr;
  std::unordered_map<uint64_t, Connection*> by_incoming_id_;
  std::unordered_map<uint64_t, Connection*> by_outgoing_id_;
  std::unordered_multimap<ContextAddress, std::unique_ptr<Connection>, ContextAddress::Hash>
      by_name_;
};

}  // namespace netshm::net
