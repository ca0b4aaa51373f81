#pragma once

#include <unordered_map>

#include "prov_efa_like/connection.hpp"

namespace netshm::net {

/// Owns the connections of one transport, and finds them by key and by the peer's name. A name has
/// several only if the peer knows this endpoint by several addresses.
class ConnectionTable {
 public:
  ConnectionTable(Transport& transport, Schedule& schedule, DeviceState& device_state,
                  const Address& own_name)
      : transport_(transport),
        schedule_(schedule),
        device_state_(device_state),
        own_name_(own_name) {}

  /// It has a fresh nonce, and no key yet.
  Connection& add(const ContextAddress& name);
  void set_key(Connection& connection, uint64_t key);
  /// Reports a connection that is over to the engine, and destroys it.
  void remove(Connection& connection);

  Connection* find(uint64_t key) {
    if (last_found_ && last_found_->key == key) return last_found_;
    const auto found = by_key_.find(key);
    return found == by_key_.end() ? nullptr : last_found_ = found->second;
  }
  std::vector<Connection*> named(const ContextAddress& name) const;
  template <class Visit>
  void for_each(Visit&& visit) const {
    for (const auto& [name, connection] : by_name_) visit(*connection);
  }
  bool empty() const { return by_name_.empty(); }

 private:
  Transport& transport_;
  Schedule& schedule_;
  DeviceState& device_state_;
  const Address own_name_;
  Connection* last_found_ = nullptr;
  std::unordered_map<uint64_t, Connection*> by_key_;
  std::unordered_multimap<ContextAddress, std::unique_ptr<Connection>, ContextAddress::Hash>
      by_name_;
};

}  // namespace netshm::net
