// Owners for libfabric's objects, and its errors as exceptions.
#pragma once

#include <rdma/fabric.h>

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "netshm/stats.h"

namespace netshm::tool {

struct CloseFid {
  void operator()(auto* object) const { fi_close(&object->fid); }
};
template <class Object>
using Fid = std::unique_ptr<Object, CloseFid>;

struct FreeInfo {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, FreeInfo>;

/// Throws Unavailable for the codes that mean "not offered", and otherwise std::runtime_error.
[[noreturn]] void throw_fabric_error(ssize_t code, std::string_view what);

inline void check(ssize_t result, std::string_view what) {
  if (result < 0) [[unlikely]] {
    throw_fabric_error(result, what);
  }
}

/// Takes ownership of what `open(Object**)` makes.
template <class Object>
Fid<Object> open_fid(std::string_view what, auto open) {
  Object* object = nullptr;
  check(open(&object), what);
  return Fid<Object>(object);
}

/// The newest API version that both our headers and the library know.
uint32_t api_version();

/// "2.6".
std::string format_version(uint32_t version);

/// Hints for a reliable datagram endpoint of that provider, and nothing else.
Info rdm_hints(const std::string& provider);

/// The entries that match, or null.
Info get_info(const fi_info* hints, uint32_t version = api_version());

/// The endpoint's statistics, if it is netshm's.
std::optional<netshm_stats> read_stats(fid& endpoint);

/// libfabric answers to each of these without us too, with a provider of its own.
inline constexpr std::array kEntryNames{"net;shm", "net", "shm"};
bool is_entry_name(std::string_view name);

/// One of the folders for FI_PROVIDER_PATH.
struct Plugins {
  const char* folder;    ///< under lib/
  const char* provider;  ///< the name that selects the composite
  std::array<const char*, 2> files;
};
inline constexpr Plugins kUsualPlugins{"libfabric", "net", {"libnet-fi.so", "libshm-fi.so"}};
inline constexpr Plugins kNetshmPlugins{"libfabric-netshm", "netshm", {"libnetshm-fi.so"}};
inline constexpr Plugins kTcpPlugins{"libfabric-tcp", "tcp", {"libtcp-fi.so", "librxm-fi.so"}};
inline constexpr std::array kAllPlugins{kUsualPlugins, kNetshmPlugins, kTcpPlugins};

/// Where the plugins that belong to this program are: under ../lib, seen from it.
std::string plugin_folder(const Plugins& plugins = kUsualPlugins);
bool holds_plugins(const std::string& folder, const Plugins& plugins = kUsualPlugins);

/// libnetshm-intel.so, of the install that has this folder of plugins; empty if it is missing.
std::string intel_loader_beside(const std::string& folder);

/// Whether this process has the libfabric that comes with Intel MPI. That one reads only the first
/// folder on FI_PROVIDER_PATH, and has no "net;shm" or "shm" for whoever names a provider.
bool libfabric_is_intels();
/// The folders on that FI_PROVIDER_PATH which libfabric reads.
std::vector<std::string> folders_read(const std::string& path);

/// Makes FI_PROVIDER_PATH lead to netshm, unless it does already, and returns the folder of the
/// plugins. That is empty if there are none. libfabric reads the variable at its first call.
std::string offer_plugins(const Plugins& plugins = kUsualPlugins);

}  // namespace netshm::tool
