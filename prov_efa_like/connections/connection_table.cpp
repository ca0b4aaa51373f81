#include "prov_efa_like/connections/connection_table.hpp"

#include "core/base/assert.hpp"

namespace netshm::net {

Connection& ConnectionTable::add(const ContextAddress& name) {
  // The entry comes first, because the connection refers to its key.
  const auto place = by_name_.emplace(name, nullptr);
  try {
    place->second =
        std::make_unique<Connection>(transport_, schedule_, traversal_, first_rail_, place->first);
  } catch (const std::exception&) {
    by_name_.erase(place);
    throw;
  }
  return *place->second;
}

void ConnectionTable::set_ids(Connection& connection, uint64_t incoming, uint64_t outgoing) {
  const auto move = [&](auto& table, uint64_t& id, uint64_t to) {
    table[to] = &connection;
    if (id != to) table.erase(std::exchange(id, to));
  };
  move(by_incoming_id_, connection.incoming_id, incoming);
  move(by_outgoing_id_, connection.outgoing_id, outgoing);
}

void ConnectionTable::remove(Connection& connection) {
  NETSHM_ASSERT(connection.is_over());
  TransportHost& host = schedule_.host();
  const Ending& ending = connection.ending();
  std::string cause;
  succeeds([&] { cause = text("{} (we are {})", ending.cause, host.format().to_text(own_name_)); });
  if (connection.session) host.closed(connection, ending.fate, ending.error, cause);
  if (RemoteReader* reader = first_rail_.device.remote_reader()) reader->forget(connection);
  by_incoming_id_.erase(connection.incoming_id);
  by_outgoing_id_.erase(connection.outgoing_id);
  last_found_ = nullptr;
  auto place = by_name_.equal_range(connection.name).first;
  while (place->second.get() != &connection) ++place;
  by_name_.erase(place);
}

std::vector<Connection*> ConnectionTable::named(const ContextAddress& name) const {
  std::vector<Connection*> found;
  for (auto [next, end] = by_name_.equal_range(name); next != end; ++next)
    found.push_back(next->second.get());
  return found;
}

}  // namespace netshm::net
