#include "tools/bench/options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "tools/support/error.hpp"
#include "tools/support/fabric.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

// On some processors, the kernel's copy between a socket and a page-aligned buffer takes twice as
// long. Applications' buffers are seldom aligned, so aligned ones would flatter netshm.
constexpr size_t kBestOffsetForTcp = 2112;

bool strip_prefix(std::string_view& text, std::string_view prefix) {
  if (!lower_case(std::string(text)).starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

size_t parse_crowd(const std::string& text) {
  constexpr size_t kLargestCrowd = Contender::kLargestCrowd;
  const auto crowd = parse_number<size_t>(text);
  if (crowd && *crowd <= kLargestCrowd) return *crowd;
  throw UsageError(fmt::format("crowd= takes a number up to {}, not '{}'", kLargestCrowd, text));
}

size_t parse_offset(const std::string& text) {
  const auto offset = parse_number<size_t>(text);
  if (offset && *offset <= Contender::kLargestOffset && *offset % 8 == 0) return *offset;
  throw UsageError(fmt::format("offset= takes a multiple of 8 below 4096, not '{}'", text));
}

void apply_modifier(Contender& contender, const std::string& modifier) {
  using enum Contender::Neighbour;
  const size_t equals = modifier.find('=');
  const std::string name = lower_case(modifier.substr(0, equals));
  const std::string text = equals == std::string::npos ? "" : modifier.substr(equals + 1);
  const std::string value = lower_case(text);
  if ((name == "idle" || name == "busy") && (value == "local" || value == "remote")) {
    auto& peer = name == "idle" ? contender.idle_peer : contender.busy_peer;
    peer = value == "local" ? kLocal : kRemote;
  } else if (name == "memory" && (value == "host" || value == "shared" || value == "cuda")) {
    contender.on_gpu = value == "cuda";
    contender.shareable = value == "shared";
  } else if (name == "crowd") {
    contender.crowd = parse_crowd(text);
  } else if (lower_case(modifier) == "more") {
    contender.more = true;
  } else if (lower_case(modifier) == "mpi") {
    contender.as_mpi = true;
  } else if (lower_case(modifier) == "touch") {
    contender.touches = true;
  } else if (name == "offset") {
    contender.offset = parse_offset(text);
  } else if (name == "label" && !text.empty()) {
    contender.label = text;
  } else if (name.starts_with("fi_") && equals != std::string::npos) {
    contender.settings.emplace_back(upper_case(name), text);
  } else {
    throw UsageError(fmt::format(
        "'{}' in '{}' is none of idle=local|remote, busy=local|remote, crowd=N, "
        "memory=host|shared|cuda, more, mpi, touch, offset=N, label=TEXT and FI_NAME=VALUE",
        modifier, contender.label));
  }
}

void check_ucx_modifiers(const Contender& contender) {
  using enum Contender::Neighbour;
  if (contender.idle_peer != kNone || contender.busy_peer != kNone || contender.crowd > 0 ||
      contender.on_gpu || contender.more || contender.as_mpi || contender.offset > 0 ||
      !contender.settings.empty()) {
    throw UsageError(
        "ucx takes only memory=host|shared, touch and label=; libfabric's provider is builtin:ucx");
  }
}

std::vector<int> permitted_cores() {
  cpu_set_t set;
  check_errno(sched_getaffinity(0, sizeof set, &set), "sched_getaffinity");
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

std::string namespace_path(const std::string& name) {
  std::string path = name.find('/') == std::string::npos ? "/run/netns/" + name : name;
  if (access(path.c_str(), R_OK) != 0) {
    throw UsageError(fmt::format("there is no network namespace at {}", path));
  }
  return path;
}

}  // namespace

Contender Contender::parse(const std::string& text) {
  Contender contender{.label = text};
  std::string_view rest = text;
  if (strip_prefix(rest, "exec:")) {
    const size_t equals = rest.find('=');
    if (equals == 0 || equals == std::string_view::npos || equals + 1 == rest.size()) {
      throw UsageError(fmt::format("'{}' is not of the form exec:LABEL=COMMAND", text));
    }
    contender.label = rest.substr(0, equals);
    contender.command = rest.substr(equals + 1);
    return contender;
  }
  contender.builtin = strip_prefix(rest, "builtin:");
  if (rest.empty() || rest[0] == ',') throw UsageError(fmt::format("'{}' names no provider", text));
  const auto parts = split(rest, ',');
  contender.provider = lower_case(parts[0]);
  if (contender.is_tcp()) contender.offset = kBestOffsetForTcp;
  for (size_t i = 1; i < parts.size(); ++i) apply_modifier(contender, parts[i]);
  if (contender.is_ucx()) check_ucx_modifiers(contender);
  return contender;
}

std::vector<std::string> Contender::traffic_modifiers() const {
  std::vector<std::string> modifiers;
  if (busy_peer == Neighbour::kLocal) modifiers.emplace_back("busy=local");
  if (busy_peer == Neighbour::kRemote) modifiers.emplace_back("busy=remote");
  if (crowd > 0) modifiers.push_back(fmt::format("crowd={}", crowd));
  if (shareable) modifiers.emplace_back("memory=shared");
  if (more) modifiers.emplace_back("more");
  if (as_mpi) modifiers.emplace_back("mpi");
  if (touches) modifiers.emplace_back("touch");
  return modifiers;
}

bool Contender::can_share_a_process_with(const Contender& other) const {
  const auto is_a_pair = [](const Contender& contender) {
    return contender.command.empty() && contender.idle_peer == Neighbour::kNone;
  };
  if (!is_a_pair(*this) || !is_a_pair(other)) return false;
  if (is_ucx() || other.is_ucx()) return true;
  return builtin == other.builtin && settings == other.settings &&
         (provider == kNetshmPlugins.provider) == (other.provider == kNetshmPlugins.provider);
}

Sites make_sites(const std::vector<std::string>& namespaces,
                 const std::vector<std::string>& interfaces, const std::vector<int>& cores) {
  if (std::max({namespaces.size(), interfaces.size(), cores.size()}) > Sites().size()) {
    throw UsageError("--netns, --iface and --cores take one value, or one for each of two sites");
  }
  const std::vector<int> permitted = permitted_cores();
  Sites sites;
  for (size_t i = 0; i < sites.size(); ++i) {
    const auto own = [i](const auto& values) { return values[std::min(i, values.size() - 1)]; };
    sites[i] = {.netns = namespaces.empty() ? "" : namespace_path(own(namespaces)),
                .interface = interfaces.empty() ? "lo" : own(interfaces),
                .core = own(cores.empty() ? permitted : cores)};
    if (std::count(permitted.begin(), permitted.end(), sites[i].core) == 0) {
      throw UsageError(
          fmt::format("core {} is not among ours: {}", sites[i].core, fmt::join(permitted, ",")));
    }
  }
  return sites;
}

}  // namespace netshm::tool
