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

/// A launcher's own arguments: those before the first that looks like the program to launch.
std::span<std::string> before_program(std::span<std::string> arguments);

/// The word after each that is `option`, or `option` with one more dash.
std::vector<std::string*> values_of(std::span<std::string> words, const std::string& option);

/// The words of the command, of the shell code in it, and of the scripts that it names. They are
/// split roughly, and serve as clues.
Command words_within(const Command& command);

/// Whether one of those words is MPICH's launcher, or a program that is linked to MPICH.
bool involves_mpich(const Command& command);

/// The lines, but for comments, of the user's and then the site's file, such as "mca-params.conf".
std::vector<std::string> open_mpi_4_lines(const std::string& name);

/// Whether the command is Open MPI 4's launcher, and nothing gives it a second host.
bool is_open_mpi_4_on_one_host(Command command);

}  // namespace netshm::tool
