#include "plugin/entries.hpp"

#include <strings.h>

#include "collectives/calls.hpp"
#include "core/os/descriptor.hpp"
#include "ofi/domain.hpp"
#include "ofi/factory.hpp"
#include "prov_efa_like/owner.hpp"
#include "prov_efa_like/provider.hpp"
#include "prov_shm/moved_memory.hpp"
#include "prov_shm/provider.hpp"

namespace netshm::plugin {
namespace {

constexpr std::string_view kComposite = "net;shm";
// An entry that is passed back as hints must match only itself, so `net` and `net;shm` name their
// fabrics differently.
constexpr std::string_view kCompositeSuffix = "+shm";

net::Owner make_owner() { return {net::provider(), shm::provider()}; }
const Provider& net_with_shm() { return made_once<make_owner>(); }

// `net` alone takes part in moving regions too, or another domain might move pages that it has
// pinned.
Composition nic_alone() { return {"net", net::provider(), &collectives::kCalls, shm::move_region}; }
Composition composite() {
  return {"net;shm", net_with_shm(), &collectives::kCalls, shm::move_region};
}
Composition shm_alone() { return {"shm", shm::provider(), nullptr, shm::move_region}; }

/// An alias has only one entry for each domain. FI_NET_SHM=0 therefore takes shared memory out of
/// that entry, where under our own names it removes the entry `net;shm`.
Composition under_alias(const Alias& alias, const Settings& settings) {
  Composition composition = settings.use_shm ? composite() : nic_alone();
  composition.name = alias.entry;
  return composition;
}

/// The hint prov_name without its exclusions, which libfabric has applied.
std::string wanted_name(const Query& query) {
  const char* asked = or_empty(or_empty(query.hints).fabric_attr).prov_name;
  std::string name = asked ? asked : "";
  for (char& letter : name) letter = static_cast<char>(tolower(letter));
  // `netshm run` sets FI_PROVIDER to this list, and some clients copy that into their hints.
  if (name == "net,shm") return "net";
  return name.starts_with('^') ? "" : name;
}

bool asks_for(const Query& query, std::string_view entry) {
  const std::string name = wanted_name(query);
  return name.empty() || name.substr(0, name.find(";^")) == entry;
}

/// Whether the query is one for any of these entries. If not, the log says why.
bool is_for(const Query& query, std::initializer_list<std::string_view> entries) {
  const std::string_view entry = *entries.begin();
  if (std::ranges::none_of(entries, [&](auto name) { return asks_for(query, name); })) {
    log::info("{} is left out: the hints' prov_name is \"{}\"", entry, wanted_name(query));
    return false;
  }
  // Our endpoints are FI_EP_RDM already. Layering rxm or rxd on them would only add entries.
  if (query.flags & abi::kCoreProvidersOnly) {
    log::info("{} is left out: a utility provider asks, and none is layered on netshm", entry);
    return false;
  }
  // MPICH and its descendants first list the providers with a version of 0.0.
  if (query.version != 0 && query.version < FI_VERSION(1, 5)) {
    log::warn("{} is left out: the application asks for API version {}.{}, and we begin at 1.5",
              entry, FI_MAJOR(query.version), FI_MINOR(query.version));
    return false;
  }
  return true;
}

/// Hints may hold an open fabric or domain. Then only the entry that it was opened from matches.
bool suits_open_objects(const Query& query, const Composition& composition, const EntrySpec& spec) {
  const void* open_domain = or_empty(or_empty(query.hints).domain_attr).domain;
  const void* open_fabric = or_empty(or_empty(query.hints).fabric_attr).fabric;
  if (!open_domain && !open_fabric) return true;
  const Domain* domain = object_behind<Domain>(open_domain);
  const Fabric* fabric = domain ? &domain->fabric() : object_behind<Fabric>(open_fabric);
  return fabric && fabric->name() == spec.fabric &&
         std::string_view(fabric->composition().name) == composition.name &&
         (!open_domain || (domain && domain->name() == spec.domain));
}

class EntryList {
 public:
  explicit EntryList(const Query& query, bool echoes_protocol = false)
      : query_(query), echoes_protocol_(echoes_protocol) {}

  const Settings& settings() const { return settings_; }

  void add(const Composition& composition, std::vector<EntrySpec> specs) {
    for (EntrySpec& spec : specs) {
      complete(spec, composition);
      if (Info info = entry_for(spec, composition)) entries_.push_back(std::move(info));
    }
  }

  void add_nic(const Composition& composition) {
    std::vector<EntrySpec> specs = net::entries(query_, settings_);
    if (specs.empty()) {
      log::info("{} is left out: no interface is up and suits the query", composition.name);
    }
    add(composition, std::move(specs));
  }

  int hand_over(fi_info** out) {
    *out = nullptr;
    for (; !entries_.empty(); entries_.pop_back()) {
      entries_.back()->next = *out;
      *out = entries_.back().release();
    }
    return *out ? 0 : -FI_ENODATA;
  }

 private:
  /// Adds what a provider cannot know, since it depends on the other parts of the entry.
  void complete(EntrySpec& spec, const Composition& composition) const {
    if (composition.name == kComposite) spec.fabric += kCompositeSuffix;
    spec.inject_size = composition.provider.inject_range(settings_).raised_to(query_.inject_size());
    if (composition.collectives) spec.extra_caps |= FI_COLLECTIVE;
    const fi_info& hints = or_empty(query_.hints);
    // If shm is all that lnx links, lnx takes our entry for its own, and refuses any version but 1.
    spec.protocol_version = hints.caps & FI_PEER ? 1 : kProtocolVersion;
    const fi_ep_attr& asked = or_empty(hints.ep_attr);
    if (!echoes_protocol_ || asked.protocol == FI_PROTO_UNSPEC) return;
    spec.stands_in_for = asked.protocol;
    spec.protocol_version = std::max(spec.protocol_version, asked.protocol_version);
  }

  /// Null, with a log line, if the hints rule the entry out.
  Info entry_for(const EntrySpec& spec, const Composition& composition) const {
    const std::string_view name = composition.name;
    if (!suits_open_objects(query_, composition, spec)) {
      log::info("{} on {} is left out: the hints' open fabric or domain is another's", name,
                spec.domain);
      return nullptr;
    }
    Info info = match(spec, query_, name);
    if (!info) return nullptr;
    // Open MPI's btl shares the domain of its mtl, and must address regions as the mtl does.
    if (Domain* open = object_behind<Domain>(info->domain_attr->domain)) {
      if (info->caps & FI_HMEM && !open->locator().enabled()) {
        log::info("{} on {} is left out: the hints' open domain lacks FI_HMEM", name, spec.domain);
        return nullptr;
      }
      info->domain_attr->mr_mode = open->regions().mode();
    }
    // libfabric appends the last name, which is that of the provider that it asked.
    if (const size_t last = name.rfind(';'); last != std::string_view::npos) {
      info->fabric_attr->prov_name = c_string(name.substr(0, last));
    }
    return info;
  }

  const Query& query_;
  const bool echoes_protocol_;
  const Settings settings_ = Settings::from_environment();
  std::vector<Info> entries_;
};

}  // namespace

int net_entries(const Query& query, fi_info** out) {
  if (!is_for(query, {"net"})) return -FI_ENODATA;
  EntryList list(query);
  list.add_nic(nic_alone());
  return list.hand_over(out);
}

int shm_entries(const Query& query, fi_info** out) {
  // "shm" is a utility provider (see reclassify.hpp), so it is also asked under other names.
  if (!is_for(query, {kComposite, "net", "shm"})) return -FI_ENODATA;
  EntryList list(query);
  if (asks_for(query, "net") || asks_for(query, kComposite)) {
    if (list.settings().use_shm) {
      list.add_nic(composite());
    } else {
      log::info("net;shm is left out: FI_NET_SHM is off");
    }
  }
  if (asks_for(query, "shm")) {
    try {
      list.add(shm_alone(), shm::entries(query, list.settings()));
    } catch (const Error& error) {
      log::info("shm is left out: {}", error.what());
    }
  }
  return list.hand_over(out);
}

int alias_entries(const Alias& alias, const Query& query, fi_info** out) {
  *out = nullptr;
  if (!is_for(query, {alias.entry, alias.provider})) return -FI_ENODATA;
  EntryList list(query, alias.echoes_protocol);
  list.add_nic(under_alias(alias, list.settings()));
  return list.hand_over(out);
}

int open_fabric(const fi_fabric_attr& attr, fid_fabric** out, void* context) {
  // An fi_peer(3) owner's query also reaches libfabric's hidden, built-in shm. If the owner opens
  // that entry, libfabric sends the call to us, since we have the same name.
  if (attr.prov_version != 0 && attr.prov_version != abi::kProviderVersion) {
    fail(FI_ENODATA, "fi_fabric: this entry is of another provider named {}", attr.prov_name);
  }
  for (const Composition& composition : {composite(), nic_alone(), shm_alone()}) {
    if (strcasecmp(attr.prov_name, composition.name) == 0) {
      return open_fabric_for(composition, attr.name, out, context);
    }
  }
  for (const Alias& alias : {kNetshm, kTcp, kTcpUnderRxm}) {
    if (strcasecmp(attr.prov_name, alias.entry) == 0) {
      return open_fabric_for(under_alias(alias, Settings::from_environment()), attr.name, out,
                             context);
    }
  }
  fail(FI_ENODATA, "fi_fabric: there is no entry \"{}\"", attr.prov_name);
}

}  // namespace netshm::plugin
