#include "tools/run/command_line.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "tools/support/posix.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

/// The regular file that a shell would run for `word`, with links followed; or nothing.
std::filesystem::path find_program(const std::string& word) {
  std::vector<std::string> folders = split(environment("PATH"), ':');
  if (word.find('/') != std::string::npos) folders.clear();
  folders.emplace_back(".");  // launchers and shells look there too
  for (const std::filesystem::path folder : folders) {
    std::error_code absent;
    const auto path = std::filesystem::canonical(folder / word, absent);
    if (!absent && std::filesystem::is_regular_file(path, absent)) return path;
  }
  return {};
}

std::string head_of(const std::filesystem::path& file, size_t size) {
  std::string head(size, '\0');
  head.resize(std::ifstream(file).read(head.data(), static_cast<std::streamsize>(size)).gcount());
  return head;
}

bool mentions_mpich(std::string text, bool follow_scripts) {
  constexpr size_t kLongestScript = 16 << 10;
  constexpr size_t kLibraryNamesEnd = 1 << 20;  // they are among the first things in a program
  std::ranges::replace_if(
      text,
      [](char c) { return std::string_view("\t\n\"';|&()=").find(c) != std::string_view::npos; },
      ' ');
  std::vector<std::string> words = split(text, ' ');
  std::ranges::sort(words);
  words.erase(std::ranges::unique(words).begin(), words.end());
  return std::ranges::any_of(words, [&](const std::string& word) {
    const std::filesystem::path program = find_program(word);
    if (program.filename() == "mpiexec.hydra") return true;
    const std::string magic = head_of(program, 4);
    if (magic.starts_with("#!") || program.extension() == ".sh") {
      return follow_scripts && mentions_mpich(head_of(program, kLongestScript), false);
    }
    if (magic != "\177ELF") return false;
    const std::string head = head_of(program, kLibraryNamesEnd);
    // Built from pieces, or this program would find itself.
    return std::ranges::any_of(std::array{"ch.so", ".so.12"}, [&](const char* suffix) {
      return head.find(std::string("libmpi") + suffix) != std::string::npos;
    });
  });
}

}  // namespace

std::span<std::string> arguments_of(Command& command, std::initializer_list<const char*> programs) {
  const auto launcher = std::ranges::find_if(command, [&](const std::string& word) {
    const std::string name = std::filesystem::path(word).stem();
    return std::ranges::find(programs, name) != programs.end();
  });
  if (launcher == command.end()) return {};
  return {launcher + 1, command.end()};
}

bool involves_mpich(const Command& command) {
  return std::ranges::any_of(command, [](const auto& word) { return mentions_mpich(word, true); });
}

}  // namespace netshm::tool
