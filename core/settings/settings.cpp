#include "core/settings/settings.hpp"

#include <cstdlib>

#include "core/base/abi.hpp"
#include "core/base/log.hpp"
#include "core/security/user_key.hpp"
#include "core/settings/spellings.hpp"
#include "core/settings/traffic_class.hpp"

#include <rdma/providers/fi_prov.h>

namespace netshm {
namespace {

/// Reads a list in the form that taskset takes: "3", or "0-3,8".
std::optional<std::vector<unsigned>> parse_cpus(std::string_view list) {
  std::vector<unsigned> cpus;
  for (size_t start = 0; start <= list.size();) {
    const std::string_view item = list.substr(start, list.find(',', start) - start);
    start += item.size() + 1;
    const size_t dash = item.find('-');
    const auto first = parse_size(item.substr(0, dash));
    const auto last = dash == std::string_view::npos ? first : parse_size(item.substr(dash + 1));
    if (!first || !last || *first > *last || *last >= limits::kCpus) return {};
    for (size_t cpu = *first; cpu <= *last; ++cpu) cpus.push_back(cpu);
  }
  return cpus;
}

/// The value of one variable that is set, read as the type that its setting wants.
struct Variable {
  const std::string& name;
  std::string_view value;

  std::string_view as_list() const { return has_items(value) ? value : ""; }
  bool as_switch() const {
    if (const auto parsed = parse_switch(value)) return *parsed;
    fail(FI_EINVAL, "{}=\"{}\" makes no sense: say yes or no", name, value);
  }
  std::optional<bool> as_switch_or_auto() const {
    const auto parsed = parse_switch(value);
    if (parsed || is_one_of(value, {"auto"})) return parsed;
    fail(FI_EINVAL, "{}=\"{}\" makes no sense: say yes, no or auto", name, value);
  }
  MappedFiles as_mapped_files() const {
    if (const auto on = parse_switch(value)) return *on ? MappedFiles::all : MappedFiles::none;
    if (is_one_of(value, {"sealed"})) return MappedFiles::sealed;
    fail(FI_EINVAL, "{}=\"{}\" makes no sense: say yes, no or sealed", name, value);
  }
  size_t as_size(size_t least, size_t most) const {
    const auto parsed = parse_size(value);
    if (parsed && *parsed >= least && *parsed <= most) return *parsed;
    fail(FI_EINVAL, "{}=\"{}\" makes no sense: give a number from {} to {}, such as 4096 or 64K",
         name, value, least, most);
  }
  template <class Number>
  Number as_number(Number most) const {
    const auto parsed = parse_size(value);
    if (parsed && *parsed <= most) return static_cast<Number>(*parsed);
    fail(FI_EINVAL, "{}=\"{}\" makes no sense: give a number from 0 to {}", name, value, most);
  }
  std::vector<unsigned> as_cpus() const {
    if (auto parsed = parse_cpus(value)) return std::move(*parsed);
    fail(FI_EINVAL, "{}=\"{}\" makes no sense: give CPUs, such as 3 or 0-3,8", name, value);
  }
  Duration as_duration() const {
    if (const auto parsed = parse_duration(value)) return *parsed;
    fail(FI_EINVAL, "{}=\"{}\" makes no sense: give seconds, such as 60 or 0.5", name, value);
  }
};

struct Setting {
  const char* provider;
  const char* name;
  const char* help;
  void (*read)(Settings&, const Variable&);
  bool keeps_quotes = false;
};

constexpr size_t kLargestLimit = size_t{1} << 40;

// clang-format off
constexpr Setting kSettings[] = {
    {"net", "shm", "Offer the entry net;shm, which uses shared memory on-node (default: yes)",
     [](Settings& s, const Variable& v) { s.use_shm = v.as_switch(); }},
    {"net", "inject_size", "Inject size of net, and its ceiling (default: 8192, and up to 64K when hints ask)",
     [](Settings& s, const Variable& v) { s.net_inject_size = v.as_size(0, limits::kInjectSize); }},
    {"net", "iface", "The interfaces or ports to list, in order: names, globs or subnets, and after a ^ those to leave out, as in eth*,10.1.0.0/16,^eth2 (default: all, routable ones first)",
     [](Settings& s, const Variable& v) { s.interfaces = v.as_list(); }},
    {"net", "rails", "The interfaces or ports that an endpoint uses together, with failover, in the forms of FI_NET_IFACE (default: only the entry's own)",
     [](Settings& s, const Variable& v) { s.rails = v.as_list(); }},
    {"net", "peer_timeout", "Seconds of silence after which a peer has failed; 0 for never (default: 60)",
     [](Settings& s, const Variable& v) { s.peer_timeout = v.as_duration(); }},
    {"net", "auth_key", "Authorisation key for endpoints whose attributes carry none (default: none)",
     [](Settings& s, const Variable& v) { s.auth_key = v.value; }, true},
    {"net", "user_key", "The key that lets in a caller who has only our host and port (default: that in ~/.config/netshm/key)",
     [](Settings& s, const Variable& v) { s.user_key = v.value; }},
    {"net", "public", "Let in anybody who calls our host and port, with no user's key (default: no)",
     [](Settings& s, const Variable& v) { s.is_public = v.as_switch(); }},
    {"net", "encrypt", "Encrypt and authenticate all network traffic; needs a key (default: no)",
     [](Settings& s, const Variable& v) { s.encrypt = v.as_switch(); }},
    {"net", "keepalive", "Seconds between keepalives from behind a NAT or firewall; 0 for none (default: 10)",
     [](Settings& s, const Variable& v) { s.keepalive = v.as_duration(); }},
    {"net", "port_low_range", "The lowest UDP and TCP port to open (default: the kernel chooses)",
     [](Settings& s, const Variable& v) { s.lowest_port = v.as_number<uint16_t>(UINT16_MAX); }},
    {"net", "port_high_range", "The highest UDP and TCP port to open (default: the kernel chooses)",
     [](Settings& s, const Variable& v) { s.highest_port = v.as_number<uint16_t>(UINT16_MAX); }},
    {"net", "dscp", "The DSCP of UDP, TCP and RoCE packets, for endpoints whose attributes carry no tclass (default: 0)",
     [](Settings& s, const Variable& v) { s.dscp = v.as_number(kLargestDscp); }},
    {"net", "unexpected_limit", "Bytes of unexpected messages that an endpoint holds (default: 64MiB)",
     [](Settings& s, const Variable& v) { s.unexpected_limit = v.as_size(0, kLargestLimit); }},
    {"net", "send_limit", "Bytes that an endpoint holds for injects and completed sends (default: 64MiB)",
     [](Settings& s, const Variable& v) { s.send_limit = v.as_size(limits::kInjectSize, kLargestLimit); }},
    {"net", "stall_limit", "Bytes that an endpoint holds for injects while their target takes none (default: 0, for no more than usual)",
     [](Settings& s, const Variable& v) { s.stall_limit = v.as_size(0, kLargestLimit); }},
    {"net", "socket_buffer", "Buffer size to ask for each UDP socket; net.core.rmem_max caps it (default: 4MiB)",
     [](Settings& s, const Variable& v) { s.socket_buffer = v.as_size(16 * kKiB, 512 * kMiB); }},
    {"net", "tcp", "Whether traffic takes TCP beside UDP: no, yes for all of it, or auto for bulk on fast networks and wherever UDP is dropped (default: auto)",
     [](Settings& s, const Variable& v) { s.tcp = v.as_switch_or_auto(); }},
    {"net", "offload", "Use UDP segmentation and receive offload (default: yes)",
     [](Settings& s, const Variable& v) { s.offload = v.as_switch(); }},
    {"net", "ecn", "Let routers mark UDP packets instead of dropping them (default: yes)",
     [](Settings& s, const Variable& v) { s.ecn = v.as_switch(); }},
    {"net", "gid_index", "The GID to use on RDMA ports (default: a routable RoCE v2 GID, or else the first)",
     [](Settings& s, const Variable& v) { s.gid_index = v.as_size(0, 255); }},
    {"net", "traffic_class", "The whole traffic class byte of RoCE packets, for endpoints whose attributes carry no tclass (default: 4 times the DSCP)",
     [](Settings& s, const Variable& v) { s.traffic_class = v.as_number<uint8_t>(UINT8_MAX); }},
    {"net", "service_level", "The service level on RDMA ports (default: 0 on InfiniBand, and the top 3 bits of the traffic class on RoCE)",
     [](Settings& s, const Variable& v) { s.service_level = v.as_number<uint8_t>(15); }},
    {"net", "pkey", "The InfiniBand partition to use, such as 0x8012 (default: the first of which the port is a full member)",
     [](Settings& s, const Variable& v) { s.partition = v.as_number<uint16_t>(UINT16_MAX); }},
    {"net", "rc_pool", "RC queue pairs that a context may hold for RDMA read; 0 for datagrams only (default: 16)",
     [](Settings& s, const Variable& v) { s.rc_pool = v.as_size(0, 256); }},
    {"net", "progress_affinity", "The CPUs on which netshm's own threads run, as in 3 or 0-3,8 (default: those of the thread that starts them)",
     [](Settings& s, const Variable& v) { s.progress_cpus = v.as_cpus(); }},
    {"net", "yield", "Whether a poll that finds nothing gives up the core: yes, no, or auto for only when somebody wants it (default: auto)",
     [](Settings& s, const Variable& v) { s.yield = v.as_switch_or_auto(); }},
    {"net", "hmem_override", "The application sets FI_SET_OPS_HMEM_OVERRIDE, so grant FI_HMEM for any vendor's memory (default: no)",
     [](Settings& s, const Variable& v) { s.hmem_override = v.as_switch(); }},
    {"net", "stats", "Log each endpoint's statistics when it closes, at level warn (default: no)",
     [](Settings& s, const Variable& v) { s.log_statistics = v.as_switch(); }},
    {"net", "report", "An existing file to which a process appends its pid and entry once it uses netshm (default: none)",
     [](Settings& s, const Variable& v) { s.report_file = v.value; }},
    {"net", "time_waits", "Measure how long threads wait for peers, for netshm top and the statistics (default: no)",
     [](Settings& s, const Variable& v) { s.time_waits = v.as_switch(); }},
    // core/monitor reads these two itself, so that it can report a mistake in any other.
    {"net", "monitor", "Where netshm run listens, which sets this itself; no keeps it from listening (default: nowhere)",
     [](Settings&, const Variable&) {}},
    {"net", "monitor_key", "What netshm run wants to hear first, which sets this itself (default: none)",
     [](Settings&, const Variable&) {}},
    {"shm", "inject_size", "Inject size of shm, and its ceiling (default: 4096, and up to 64K when hints ask)",
     [](Settings& s, const Variable& v) { s.shm_inject_size = v.as_size(0, limits::kInjectSize); }},
    {"shm", "disable_cma", "Never copy between processes with process_vm_readv and process_vm_writev (default: no)",
     [](Settings& s, const Variable& v) { s.shm_disable_cma = v.as_switch(); }},
    {"shm", "ptracer", "Let any process of this user trace this one, so that single copies work under Yama's ptrace_scope=1 (default: no)",
     [](Settings& s, const Variable& v) { s.shm_ptracer = v.as_switch(); }},
    {"shm", "map_regions", "Which regions local peers map: sealed for those in netshm's own memory or in a memfd with F_SEAL_SHRINK; yes for any shared file, whose truncation then kills the peer; or no (default: sealed)",
     [](Settings& s, const Variable& v) { s.shm_map_regions = v.as_mapped_files(); }},
    {"shm", "move_regions", "Move a private region of 1MiB or more onto a memfd while it is registered, so that local peers can map it (default: no)",
     [](Settings& s, const Variable& v) { s.shm_move_regions = v.as_switch(); }},
    {"shm", "tx_size", "Sends that may be pending to one peer on the entry shm (default: 2097152)",
     [](Settings& s, const Variable& v) { s.shm_tx_size = v.as_size(1, limits::kOperations); }},
    {"shm", "rx_size", "Receives that may be posted on the entry shm (default: 2097152)",
     [](Settings& s, const Variable& v) { s.shm_rx_size = v.as_size(1, limits::kOperations); }},
};
// clang-format on

/// If only one end of the range is set, the other is the furthest that makes sense.
void complete_port_range(Settings& settings) {
  constexpr uint16_t kFirstUnprivilegedPort = 1024;
  if (settings.lowest_port == 0 && settings.highest_port == 0) return;
  if (settings.highest_port == 0) settings.highest_port = UINT16_MAX;
  if (settings.lowest_port == 0)
    settings.lowest_port =
        settings.highest_port < kFirstUnprivilegedPort ? 1 : kFirstUnprivilegedPort;
  if (settings.lowest_port > settings.highest_port) {
    fail(FI_EINVAL, "FI_NET_PORT_LOW_RANGE={} is above FI_NET_PORT_HIGH_RANGE={}",
         settings.lowest_port, settings.highest_port);
  }
}

}  // namespace

Settings Settings::from_environment() {
  Settings settings;
  for (const Setting& setting : kSettings) {
    std::string name = text("FI_{}_{}", setting.provider, setting.name);
    for (char& letter : name) letter = static_cast<char>(toupper(letter));
    const char* typed = std::getenv(name.c_str());
    if (!typed) continue;
    const std::string_view value = setting.keeps_quotes ? trimmed(typed) : unquoted(typed);
    if (!value.empty()) setting.read(settings, {name, value});
  }
  complete_port_range(settings);
  settings.user_key_file = user_key::path();
  return settings;
}

void Settings::declare(const fi_provider& provider) {
  for (const Setting& setting : kSettings) {
    if (std::string_view(provider.name) != setting.provider) continue;
    // This is only for `fi_info -e`. We read the values ourselves, as libfabric would log our keys.
    fi_param_define(&provider, setting.name, FI_PARAM_STRING, "%s", setting.help);
  }
}

}  // namespace netshm
