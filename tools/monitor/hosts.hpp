// The names of a job's hosts. A host that lacks netshm cannot tell us its own.
#pragma once

#include <string>
#include <vector>

#include "tools/run/command_line.hpp"

namespace netshm::tool {

/// Those that the command, its scripts or its host files name, or else those of the batch job.
/// It is empty if they cannot be told.
std::vector<std::string> hosts_of_job(const Command& command);

/// Slurm's form, such as "a[01-03,7],b", or a launcher's, such as "a:4,b:4".
std::vector<std::string> expand_host_list(std::string_view list);

/// The host's number in an address such as "fi_sockaddr_in://10.0.0.1:5000", or else that address.
std::string host_in(const std::string& address);
/// What the resolver calls the host of that number, or else the number.
std::string name_of_host(const std::string& number);

/// In lower case and without the domain, for comparing. "localhost" gives this host's name.
std::string short_name(const std::string& host);

}  // namespace netshm::tool
