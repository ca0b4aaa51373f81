// `netshm doctor`.
#pragma once

#include <string>

#include "tools/support/error.hpp"

namespace netshm::tool {

/// Examines the set-up, or how well it suits that client if one is named. Warnings do not fail.
Exit doctor(const std::string& client);

/// Examines the way between two hosts. One gives HOST:PORT as `listen`, the other as `connect`.
Exit doctor_two_hosts(const std::string& listen, const std::string& connect);

}  // namespace netshm::tool
