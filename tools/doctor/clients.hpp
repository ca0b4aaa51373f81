// What well-known middleware asks of a provider, and how it is told to use ours.
#pragma once

#include <rdma/fabric.h>

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tools/doctor/finding.hpp"

namespace netshm::tool {

/// One demand among a client's hints.
struct Demand {
  const char* field;
  void (*apply)(fi_info& hints);
};

/// One call of fi_getinfo, on which a part of the client depends.
struct Query {
  const char* part;
  uint32_t api_version;
  int mr_mode;  ///< what the client can put up with
  std::vector<Demand> demands;
};

struct Client {
  const char* name;
  std::vector<Query> queries;
  /// With FI_PROVIDER, these put all its traffic on netshm, within a host too.
  std::vector<std::pair<const char*, const char*>> variables;
  const char* launcher;
};

std::span<const Client> all_clients();
std::vector<std::string> client_names();

/// Puts the query to `provider`. If no entry matches, the finding names the demands at fault.
Finding replay(const Query& query, const std::string& provider);

}  // namespace netshm::tool
