// Getting variables to the ranks on other hosts, where ssh starts with an empty environment.
//
// Each launcher is told through its own variables, so that it may be deep inside a script. The
// command changes only where it has an option that would override them. No value is ever put on a
// command line: one may be the key.
#pragma once

#include <set>
#include <string>

#include "tools/run/command_line.hpp"

namespace netshm::tool {

void forward_variables(const std::set<std::string>& names, Command& command);

/// In a rank: sets those of the forwarded variables that could only travel under another name.
void restore_variables();

}  // namespace netshm::tool
