// What a program's file says of how it uses Open MPI.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <set>
#include <string>

namespace netshm::tool {

/// The numbers that end libmpi's file name. They rise with Open MPI's releases.
using LibraryVersion = std::array<int, 3>;
inline constexpr LibraryVersion kOpenMpi_4_1_5{40, 30, 5};
inline constexpr LibraryVersion kOpenMpi_5{40, 40, 0};

/// Nothing unless the file, whose links have been followed, is Open MPI's mpirun.
std::optional<LibraryVersion> version_of_launcher(const std::filesystem::path& file);

/// The folder of the site's parameter files, for the Open MPI that this launcher belongs to.
std::filesystem::path configuration_folder_of(const std::filesystem::path& launcher);

class OpenMpiProgram {
 public:
  /// Nothing unless the file is a program that is linked to Open MPI, itself or through a library.
  static std::optional<OpenMpiProgram> inspect(const std::filesystem::path& file);

  LibraryVersion version() const { return version_; }

  /// Whether it, or a library of its own, calls a function whose name has one of these in it. They
  /// are in lower case, and so match the names of C and of Fortran.
  bool calls(std::initializer_list<std::string_view> parts) const;

  /// Whether it may run code that `calls` knows nothing of.
  bool hides_calls() const;

 private:
  LibraryVersion version_{};
  std::set<std::string> imports_;
  bool unreadable_ = false;
};

}  // namespace netshm::tool
