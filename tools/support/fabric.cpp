#include "tools/support/fabric.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <rdma/fi_errno.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "tools/support/error.hpp"
#include "tools/support/posix.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {

void throw_fabric_error(ssize_t code, std::string_view what) {
  const int error = static_cast<int>(-code);
  const std::string message = fmt::format("{}: {}", what, fi_strerror(error));
  if (error == FI_ENOSYS || error == FI_EOPNOTSUPP || error == FI_ENOPROTOOPT) {
    throw Unavailable(message);
  }
  throw std::runtime_error(message);
}

uint32_t api_version() {
  return std::min<uint32_t>(fi_version(), FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION));
}

std::string format_version(uint32_t version) {
  return fmt::format("{}.{}", FI_MAJOR(version), FI_MINOR(version));
}

Info rdm_hints(const std::string& provider) {
  Info hints(fi_allocinfo());
  if (!hints) throw std::bad_alloc();
  hints->ep_attr->type = FI_EP_RDM;
  hints->fabric_attr->prov_name = strdup(provider.c_str());
  return hints;
}

Info get_info(const fi_info* hints, uint32_t version) {
  fi_info* entries = nullptr;
  const int result = fi_getinfo(version, nullptr, nullptr, 0, hints, &entries);
  if (result != -FI_ENODATA) check(result, "fi_getinfo");
  return Info(entries);
}

std::optional<netshm_stats> read_stats(fid& endpoint) {
  // Some providers leave the call out altogether.
  if (!FI_CHECK_OP(endpoint.ops, struct fi_ops, ops_open)) return std::nullopt;
  void* table = nullptr;
  if (fi_open_ops(&endpoint, NETSHM_OPS_STATS, 0, &table, nullptr) != 0 || !table) {
    return std::nullopt;
  }
  netshm_stats stats{};
  check(static_cast<netshm_ops_stats*>(table)->read(&endpoint, &stats, sizeof stats), "statistics");
  return stats;
}

bool is_entry_name(std::string_view name) {
  return std::find(kEntryNames.begin(), kEntryNames.end(), name) != kEntryNames.end();
}

std::string plugin_folder(const Plugins& plugins) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib" /
         plugins.folder;
}

bool holds_plugins(const std::string& folder, const Plugins& plugins) {
  const auto has = [&](const char* file) {
    std::error_code unreadable;
    return !file || std::filesystem::exists(folder + '/' + file, unreadable);
  };
  // libfabric can build its own tcp and rxm as plugins, under the same file names as ours.
  const bool may_be_foreign = std::string_view(plugins.provider) == kTcpPlugins.provider;
  return std::ranges::all_of(plugins.files, has) && (!may_be_foreign || has("../libnetshm.so"));
}

std::string intel_loader_beside(const std::string& folder) {
  std::error_code absent;
  return std::filesystem::canonical(folder + "/../libnetshm-intel.so", absent);
}

bool libfabric_is_intels() {
  static const bool intels = [] {
    // It is found only through this variable, which its set-up script sets.
    for (const std::string& folder : split(environment("LD_LIBRARY_PATH"), ':')) {
      const std::string library = read_if_present(folder + "/libfabric.so.1");
      if (!library.empty()) return library.find("I_MPI_OFI_PROVIDER") != std::string::npos;
    }
    return false;
  }();
  return intels;
}

std::vector<std::string> folders_read(const std::string& path) {
  std::vector<std::string> folders = split(path, ':');
  if (folders.size() > 1 && libfabric_is_intels()) folders.resize(1);
  return folders;
}

std::string offer_plugins(const Plugins& plugins) {
  const std::string path = environment("FI_PROVIDER_PATH");
  for (const std::string& folder : folders_read(path)) {
    if (holds_plugins(folder, plugins)) return folder;
  }
  std::string ours = plugin_folder(plugins);
  for (const std::string& folder : split(path, ':')) {
    // All folders on the path should be of one install, since only one libnetshm.so is loaded.
    const auto sibling = std::filesystem::absolute(folder) / ".." / plugins.folder;
    if (holds_plugins(sibling, plugins)) ours = std::filesystem::canonical(sibling);
  }
  if (!holds_plugins(ours, plugins)) return "";
  std::vector<std::string> folders = split(path, ':');
  folders.insert(folders.empty() || libfabric_is_intels() ? folders.begin() : folders.end(), ours);
  setenv("FI_PROVIDER_PATH", fmt::to_string(fmt::join(folders, ":")).c_str(), 1);
  return ours;
}

}  // namespace netshm::tool
