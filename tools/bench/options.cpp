#include "tools/bench/options.hpp"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "tools/support/error.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

bool strip_prefix(std::string_view& text, std::string_view prefix) {
  if (!lower_case(std::string(text)).starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

void apply_modifier(Contender& contender, const std::string& modifier) {
  const size_t equals = modifier.find('=');
  const std::string name = upper_case(modifier.substr(0, equals));
  if (lower_case(modifier) == "idle=local") {
    contender.idle_peer = Contender::IdlePeer::kLocal;
  } else if (lower_case(modifier) == "idle=remote") {
    contender.idle_peer = Contender::IdlePeer::kRemote;
  } else if (lower_case(modifier) == "memory=cuda" || lower_case(modifier) == "memory=host") {
    contender.on_gpu = lower_case(modifier) == "memory=cuda";
  } else if (name.starts_with("FI_") && equals != std::string::npos) {
    contender.settings.emplace_back(name, modifier.substr(equals + 1));
  } else {
    throw UsageError(
        fmt::format("'{}' in '{}' is none of idle=local, idle=remote, memory=host, memory=cuda and "
                    "FI_NAME=VALUE",
                    modifier, contender.label));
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
  for (size_t i = 1; i < parts.size(); ++i) apply_modifier(contender, parts[i]);
  return contender;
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
