#include "tools/run/open_mpi_program.hpp"

#include <link.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <regex>

#include "tools/support/posix.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

using Path = std::filesystem::path;

/// The array that lies at `offset` in the file, or an empty one if it is not all there.
template <class Item>
std::vector<Item> items_at(std::ifstream& file, uint64_t offset, uint64_t bytes) {
  constexpr uint64_t kLargestTable = 256 << 20;
  std::vector<Item> items(bytes <= kLargestTable ? bytes / sizeof(Item) : 0);
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(reinterpret_cast<char*>(items.data()),
            static_cast<std::streamsize>(items.size() * sizeof(Item)));
  return file ? items : std::vector<Item>();
}

/// The symbols that an ELF file takes from others, in lower case. Nothing if they cannot be read.
std::optional<std::set<std::string>> imports_of(const Path& path) {
  std::ifstream file(path, std::ios::binary);
  const auto header = items_at<ElfW(Ehdr)>(file, 0, sizeof(ElfW(Ehdr)));
  if (header.empty() || memcmp(header[0].e_ident, ELFMAG, SELFMAG) != 0) return {};
  const auto sections =
      items_at<ElfW(Shdr)>(file, header[0].e_shoff, header[0].e_shnum * sizeof(ElfW(Shdr)));
  const auto table = std::ranges::find(sections, uint32_t{SHT_DYNSYM}, &ElfW(Shdr)::sh_type);
  if (table == sections.end() || table->sh_link >= sections.size()) return {};
  const ElfW(Shdr)& strings = sections[table->sh_link];
  const auto names = items_at<char>(file, strings.sh_offset, strings.sh_size);
  const auto symbols = items_at<ElfW(Sym)>(file, table->sh_offset, table->sh_size);
  if (symbols.empty() || names.empty() || names.back() != '\0') return {};
  std::set<std::string> imports;
  for (const ElfW(Sym) & symbol : symbols) {
    if (symbol.st_shndx != SHN_UNDEF || symbol.st_name >= names.size()) continue;
    imports.insert(lower_case(&names[symbol.st_name]));
  }
  return imports;
}

struct Libraries {
  std::set<Path> found;
  bool complete = true;
};

/// All that the loader would bring in, with links followed.
Libraries libraries_of(const Path& file) {
  Libraries libraries;
  const std::regex line_with_path(R"(\s*(?:\S+ => )?(/.*) \(0x\w+\))");
  for (const std::string& line : split(output_of({"ldd", file}), '\n')) {
    std::error_code absent;
    if (std::smatch match; std::regex_match(line, match, line_with_path)) {
      libraries.found.insert(std::filesystem::canonical(match.str(1), absent));
    }
    if (absent || line.find("=> not found") != std::string::npos) libraries.complete = false;
  }
  return libraries;
}

std::optional<LibraryVersion> version_in_name(const Path& library) {
  static const std::regex name_of_open_mpi(R"(libmpi\.so\.(40)\.(\d{1,4})\.(\d{1,4}))");
  const std::string name = library.filename();
  std::smatch match;
  if (!std::regex_match(name, match, name_of_open_mpi)) return {};
  return LibraryVersion{std::stoi(match[1]), std::stoi(match[2]), std::stoi(match[3])};
}

/// Open MPI's bindings for other languages call all of MPI, and libgomp loads only its own plugins.
bool says_nothing_of_the_program(const Path& library) {
  const std::string name = library.filename();
  return std::ranges::any_of(
      std::array{"libmpi.", "libmpi_mpifh.", "libmpi_usempi", "libmpi_cxx.", "libgomp."},
      [&](const char* start) { return name.starts_with(start); });
}

}  // namespace

Path configuration_folder_of(const Path& launcher) {
  const Path prefix = launcher.parent_path().parent_path();
  return prefix == "/usr" ? "/etc/openmpi" : prefix / "etc";
}

std::optional<LibraryVersion> version_of_launcher(const Path& file) {
  if (file.filename() != "orterun" && file.stem() != "mpirun") return {};
  const Path prefix = file.parent_path().parent_path();
  std::vector<Path> folders{prefix / "lib", prefix / "lib64"};
  // Debian has it deeper down, beside these.
  for (const Path& library : libraries_of(file).found) {
    const std::string name = library.filename();
    if (name.starts_with("libopen-pal.") || name.starts_with("libpmix.")) {
      folders.push_back(library.parent_path());
    }
  }
  for (const Path& folder : folders) {
    std::error_code absent;
    const Path libmpi = std::filesystem::canonical(folder / "libmpi.so.40", absent);
    if (!absent) return version_in_name(libmpi);
  }
  return {};
}

std::optional<OpenMpiProgram> OpenMpiProgram::inspect(const Path& file) {
  auto imports = imports_of(file);
  if (!imports) return {};
  const Libraries libraries = libraries_of(file);
  const auto libmpi = std::ranges::find_if(
      libraries.found, [](const Path& library) { return version_in_name(library).has_value(); });
  if (libmpi == libraries.found.end()) return {};

  OpenMpiProgram program;
  program.version_ = *version_in_name(*libmpi);
  program.imports_ = std::move(*imports);
  program.unreadable_ = !libraries.complete;
  // By name, as Open MPI may bring its own copy of a library that the program finds elsewhere.
  std::set<Path> of_open_mpi;
  for (const Path& library : libraries_of(*libmpi).found) of_open_mpi.insert(library.filename());
  for (const Path& library : libraries.found) {
    if (of_open_mpi.contains(library.filename()) || says_nothing_of_the_program(library)) continue;
    imports = imports_of(library);
    if (imports) program.imports_.merge(*imports);
    program.unreadable_ |= !imports;
  }
  return program;
}

bool OpenMpiProgram::calls(std::initializer_list<std::string_view> parts) const {
  return std::ranges::any_of(imports_, [&](const std::string& name) {
    return std::ranges::any_of(parts,
                               [&](auto part) { return name.find(part) != std::string::npos; });
  });
}

bool OpenMpiProgram::hides_calls() const {
  return unreadable_ || calls({"dlopen", "dlmopen", "dlsym", "execl", "execv", "mpi_comm_spawn",
                               "mpi_comm_connect", "mpi_comm_accept", "mpi_comm_join"});
}

}  // namespace netshm::tool
