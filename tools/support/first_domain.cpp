#include "tools/support/first_domain.hpp"

#include "prov_efa_like/provider.hpp"

namespace netshm::tool {

std::string first_domain() {
  const std::vector<EntrySpec> entries = net::entries({}, Settings::from_environment());
  if (entries.empty()) throw std::runtime_error("no interface is up and suits the settings");
  return entries.front().domain;
}

}  // namespace netshm::tool
