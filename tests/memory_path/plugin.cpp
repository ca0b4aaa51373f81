// Makes the example path the libfabric provider "memory", with one entry.
#include "engine/progress_thread.hpp"
#include "ofi/factory.hpp"
#include "ofi/hints.hpp"
#include "ofi/object.hpp"
#include "tests/memory_path/path.hpp"

#include <rdma/providers/fi_prov.h>

namespace netshm::memory {
namespace {

constexpr const char* kName = "memory";
const MemoryProvider provider;

int get_info(uint32_t version, const char* node, const char* service, uint64_t flags,
             const fi_info* hints, fi_info** out) noexcept {
  if (flags & abi::kCoreProvidersOnly) return -FI_ENODATA;  // rxm and rxd have nothing to add
  return guarded<int>([&] {
    const Query query{version, node, service, flags, hints};
    const Ends ends = ends_of(query, MemoryDomain().format());
    const EntrySpec spec{.fabric = kName,
                         .domain = kName,
                         .source = ends.source,
                         .destination = ends.destination,
                         .inject_size = provider.inject_range({}).raised_to(query.inject_size()),
                         .protocol_version = kProtocolVersion};
    *out = match(spec, query, kName).release();
    return *out ? 0 : -FI_ENODATA;
  });
}

int open_fabric(fi_fabric_attr* attr, fid_fabric** out, void* context) noexcept {
  return guarded<int>([&] { return open_fabric_for({kName, provider}, attr->name, out, context); });
}

void clean_up() noexcept {
  ProgressThread::shut_down();
  log::detach_all();
}

fi_provider registration{abi::kProviderVersion, abi::kNewestApi, {}, kName, get_info,
                         open_fabric,           clean_up};

}  // namespace
}  // namespace netshm::memory

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() {
  netshm::log::attach(&netshm::memory::registration);
  return &netshm::memory::registration;
}
