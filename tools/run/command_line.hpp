// What can be told of a user's command without running it.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace netshm::tool {

using Command = std::vector<std::string>;

/// The regular file that a shell would run for `word`, with links followed; or nothing.
std::filesystem::path find_program(const std::string& word);
bool is_executable(const std::string& word);

/// The words after the first that names one of these programs, such as "mpirun" in
/// `time /opt/bin/mpirun.openmpi -n 4`. It is empty if there is none.
std::span<std::string> arguments_of(Command& command, std::initializer_list<const char*> programs);

/// A launcher's own arguments: those before the first that looks like the program to launch.
std::span<std::string> before_program(std::span<std::string> arguments);

/// The word after each that is `option`, or `option` with one more dash.
std::vector<std::string*> values_of(std::span<std::string> words, const std::string& option);

/// Splits shell code, or a line of NAME = VALUE, roughly.
void add_words(std::string code, Command& words);

/// The words of the command, of the shell code in it, and of the scripts that it or they name.
/// They serve as clues.
Command words_within(const Command& command);

/// Whether one of those words is MPICH's launcher, or a program that is linked to MPICH.
bool involves_mpich(const Command& command);

/// Those of the first 64 KiB of a text file. It is empty for anything else.
std::vector<std::string> lines_without_comments(const std::filesystem::path& file);

}  // namespace netshm::tool
