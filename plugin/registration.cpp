#include "plugin/registration.hpp"

#include "core/base/c_boundary.hpp"
#include "core/monitor/monitor.hpp"
#include "core/os/cancellation.hpp"
#include "core/settings/settings.hpp"
#include "engine/progress_thread.hpp"
#include "plugin/entries.hpp"
#include "plugin/reclassify.hpp"

#include <rdma/providers/fi_prov.h>

namespace netshm::plugin {
namespace {

/// A program may have its own libfabric linked in, as MVAPICH does and MPICH can. That copy loads
/// us, but our calls go to the system's copy, which nobody has initialised and which may be older.
bool loaded_by_another_copy = false;

/// "log_level" is the first parameter that libfabric defines as it starts.
bool our_libfabric_is_started() {
  char* unused = nullptr;
  return fi_param_get_str(nullptr, "log_level", &unused) != -FI_ENOENT;
}

/// The libfabric that called us reads every field that it knows. Ours allocated the entries and may
/// be older, so each fi_domain_attr is enlarged to the newest size.
void widen_entries(fi_info*& entries) {
  constexpr size_t kNewest = offsetof(fi_domain_attr, mr_cnt) + sizeof(abi::DomainAttrTail);
  for (fi_info* entry = entries; entry; entry = entry->next) {
    auto* wider =
        static_cast<fi_domain_attr*>(calloc(1, std::max(kNewest, sizeof(fi_domain_attr))));
    if (!wider) {
      fi_freeinfo(std::exchange(entries, nullptr));
      throw std::bad_alloc();
    }
    *wider = *entry->domain_attr;
    free(std::exchange(entry->domain_attr, wider));
  }
}

template <auto Entries>
int get_info(uint32_t version, const char* node, const char* service, uint64_t flags,
             const fi_info* hints, fi_info** out) noexcept {
  const NoCancellation guard;
  monitor::open();
  return guarded<int>([&] {
    if (!loaded_by_another_copy) return Entries({version, node, service, flags, hints}, out);
    const int result = Entries({std::min(version, fi_version()), node, service, flags, hints}, out);
    if (result == 0) widen_entries(*out);
    return result;
  });
}

int fabric(fi_fabric_attr* attr, fid_fabric** out, void* context) noexcept {
  const NoCancellation guard;
  return guarded<int>([&] { return open_fabric(*attr, out, context); });
}

void clean_up() noexcept {
  const NoCancellation guard;
  ProgressThread::shut_down();
  log::detach_all();
}

fi_provider net_provider{abi::kProviderVersion, abi::kNewestApi, {},      "net",
                         get_info<net_entries>, fabric,          clean_up};
fi_provider shm_provider{
    abi::kProviderVersion, abi::kNewestApi, {}, "shm", nullptr, fabric, clean_up};
bool shm_registered = false;
bool net_registered = false;

fi_provider* introduce(fi_provider& provider) {
  // libfabric skips a provider that is older than the version asked for, and MPICH asks for that of
  // the running libfabric. Claiming it is safe: the interface only grows, and our tables state
  // their sizes.
  provider.fi_version = std::max(abi::kNewestApi, fi_version());
  loaded_by_another_copy = !our_libfabric_is_started();
  if (loaded_by_another_copy) log::bypass_libfabric();
  log::attach(&provider);
  // The settings are FI_NET_* and FI_SHM_*, whichever names we go by.
  if (static bool declared = false; !std::exchange(declared, true)) {
    Settings::declare(net_provider);
    Settings::declare(shm_provider);
  }
  return &provider;
}

template <const Alias& kAlias>
int entries_of(const Query& query, fi_info** out) {
  return alias_entries(kAlias, query, out);
}

template <const Alias& kAlias>
fi_provider* register_alias() {
  static fi_provider provider = {
      abi::kProviderVersion,        abi::kNewestApi, {},      kAlias.provider,
      get_info<entries_of<kAlias>>, fabric,          clean_up};
  static bool registered = false;
  return std::exchange(registered, true) ? nullptr : introduce(provider);
}

}  // namespace
}  // namespace netshm::plugin

using namespace netshm::plugin;

// libfabric loads a folder in reverse alphabetical order, so "shm" comes first. See reclassify.hpp.
fi_provider* netshm_register_shm() noexcept {
  // If we registered twice, libfabric would call clean_up() for the duplicate, and stop us both.
  if (std::exchange(shm_registered, true)) return nullptr;
  if (net_registered) shm_provider.getinfo = get_info<shm_entries>;
  return introduce(shm_provider);
}

fi_provider* netshm_register_net() noexcept {
  if (std::exchange(net_registered, true)) return nullptr;
  if (shm_registered && !shm_provider.getinfo) {
    shm_provider.getinfo = get_info<shm_entries>;
    reclassify_as_utility(shm_provider);
  }
  return introduce(net_provider);
}

fi_provider* netshm_register_netshm() noexcept { return register_alias<kNetshm>(); }
fi_provider* netshm_register_tcp() noexcept { return register_alias<kTcp>(); }
fi_provider* netshm_register_rxm() noexcept { return register_alias<kTcpUnderRxm>(); }
