#include "tools/run/command_line.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <regex>
#include <set>

#include "tools/support/posix.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

constexpr size_t kLongestText = 64 << 10;

std::string head_of(const std::filesystem::path& file, size_t size) {
  std::string head(size, '\0');
  head.resize(std::ifstream(file).read(head.data(), static_cast<std::streamsize>(size)).gcount());
  return head;
}

bool is_of_mpich(const std::string& word) {
  constexpr size_t kLibraryNamesEnd = 1 << 20;  // they are among the first things in a program
  const std::filesystem::path program = find_program(word);
  if (program.filename() == "mpiexec.hydra") return true;
  if (head_of(program, 4) != "\177ELF") return false;
  const std::string head = head_of(program, kLibraryNamesEnd);
  // The names are built from pieces, or netshm's own binary would contain them and pass for MPICH.
  return std::ranges::any_of(std::array{"ch.so", ".so.12"}, [&](const char* suffix) {
    return head.find(std::string("libmpi") + suffix) != std::string::npos;
  });
}

}  // namespace

std::filesystem::path find_program(const std::string& word) {
  std::vector<std::string> folders = split(environment("PATH"), ':');
  if (word.find('/') != std::string::npos) folders.clear();
  folders.emplace_back(".");  // launchers and shells look there too
  for (const std::filesystem::path folder : folders) {
    std::error_code absent;
    auto path = std::filesystem::canonical(folder / word, absent);
    if (!absent && std::filesystem::is_regular_file(path, absent)) return path;
  }
  return {};
}

bool is_executable(const std::string& word) {
  return access(find_program(word).c_str(), X_OK) == 0;
}

std::span<std::string> arguments_of(Command& command, std::initializer_list<const char*> programs) {
  const auto launcher = std::ranges::find_if(command, [&](const std::string& word) {
    const std::filesystem::path path = word;
    return std::ranges::find(programs, path.stem().native()) != programs.end() &&
           (!path.has_extension() || is_executable(word));
  });
  if (launcher == command.end()) return {};
  return {launcher + 1, command.end()};
}

std::span<std::string> before_program(std::span<std::string> arguments) {
  const std::regex may_take_value("--?[A-Za-z][A-Za-z_-]*");
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    const bool may_be_value = i > 0 && std::regex_match(arguments[i - 1], may_take_value);
    if (may_be_value ? word.find('/') != std::string::npos && is_executable(word)
                     : !find_program(word).empty()) {
      return arguments.first(i);
    }
  }
  return arguments;
}

std::vector<std::string*> values_of(std::span<std::string> words, const std::string& option) {
  std::vector<std::string*> values;
  for (size_t i = 1; i < words.size(); ++i) {
    if (words[i - 1] == option || words[i - 1] == '-' + option) values.push_back(&words[i]);
  }
  return values;
}

void add_words(std::string code, Command& words) {
  const auto separates = [](char letter) { return strchr("\t\n\"';|&()=\\", letter) != nullptr; };
  std::ranges::replace_if(code, separates, ' ');
  std::ranges::move(split(code, ' '), std::back_inserter(words));
}

Command words_within(const Command& command) {
  constexpr size_t kMostScripts = 16;
  Command words;
  for (const std::string& word : command) {
    if (find_program(word).empty()) {
      add_words(word, words);
    } else {
      words.push_back(word);  // a file's name may have spaces
    }
  }
  std::set<std::string> tried;
  for (size_t i = 0, scripts = 0; i < words.size() && scripts < kMostScripts; ++i) {
    if (!tried.insert(words[i]).second) continue;
    const std::filesystem::path script = find_program(words[i]);
    if (script.extension() != ".sh" && head_of(script, 2) != "#!") continue;
    ++scripts;
    for (const std::string& line : lines_without_comments(script)) {
      add_words(line.substr(0, line.find('#')), words);
    }
  }
  return words;
}

bool involves_mpich(const Command& command) {
  const Command words = words_within(command);
  return std::ranges::any_of(std::set(words.begin(), words.end()), is_of_mpich);
}

std::vector<std::string> lines_without_comments(const std::filesystem::path& file) {
  std::error_code absent;
  if (!std::filesystem::is_regular_file(file, absent)) return {};
  std::string text = head_of(file, kLongestText);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);  // a byte order mark
  if (text.find('\0') != std::string::npos) return {};
  std::vector<std::string> lines;
  for (const std::string& line : split(text, '\n')) {
    const size_t first = line.find_first_not_of(" \t\r");
    if (first != std::string::npos && line[first] != '#') lines.push_back(line.substr(first));
  }
  return lines;
}

}  // namespace netshm::tool
