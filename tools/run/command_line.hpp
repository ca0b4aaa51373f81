// What can be told of a user's command without running it.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace netshm::tool {

using Command = std::vector<std::string>;

/// The words after the first that names one of these programs, such as "mpirun" in
/// `time /opt/bin/mpirun.openmpi -n 4`. It is empty if there is none.
std::span<std::string> arguments_of(Command& command, std::initializer_list<const char*> programs);

/// Whether the command, or a script that it names, has MPICH's launcher or a program linked to
/// MPICH in it.
bool involves_mpich(const Command& command);

}  // namespace netshm::tool
