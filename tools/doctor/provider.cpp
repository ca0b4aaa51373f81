#include "tools/doctor/provider.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "core/security/user_key.hpp"
#include "core/settings/spellings.hpp"
#include "tools/bench/driver.hpp"
#include "tools/doctor/interface_choice.hpp"
#include "tools/support/fabric.hpp"
#include "tools/support/posix.hpp"
#include "tools/support/settings.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

constexpr uint32_t kNewestTested = FI_VERSION(2, 6);
constexpr const char* kAskTheLog = "FI_LOG_LEVEL=warn netshm doctor   (the log names the cause)";

/// The names by which the folders on that FI_PROVIDER_PATH offer the composite.
std::vector<std::string> names_on(const std::string& path) {
  std::vector<std::string> names;
  for (const std::string& folder : folders_read(path)) {
    for (const Plugins& plugins : kAllPlugins) {
      if (holds_plugins(folder, plugins)) names.emplace_back(plugins.provider);
    }
  }
  return names;
}

/// Under any other name, Intel's libfabric leaves a program only the NIC.
const Plugins& best_plugins() { return libfabric_is_intels() ? kNetshmPlugins : kUsualPlugins; }

Finding plugin_path(std::string& folder) {
  const std::string before = environment("FI_PROVIDER_PATH");
  folder = offer_plugins();
  if (folder.empty()) {
    return Finding::failure(
        "plugin path",
        fmt::format("the plugins are neither in {} nor on FI_PROVIDER_PATH", plugin_folder()),
        "set FI_PROVIDER_PATH to the folder of libnet-fi.so and libshm-fi.so");
  }
  const std::string now = environment("FI_PROVIDER_PATH");
  if (now == before) return Finding::ok("plugin path", "FI_PROVIDER_PATH has " + folder);
  if (const auto names = names_on(before); !names.empty()) {
    return Finding::ok("plugin path", fmt::format("FI_PROVIDER_PATH offers net;shm as {}",
                                                  fmt::join(names, " and ")));
  }
  // Our folder goes first, because Intel's libfabric reads no other.
  const auto best = std::filesystem::path(folder).replace_filename(best_plugins().folder);
  return Finding::warning("plugin path", "FI_PROVIDER_PATH does not lead other programs to netshm",
                          fmt::format("export FI_PROVIDER_PATH={}{}{}   (or use netshm run)",
                                      best.native(), before.empty() ? "" : ":", before));
}

/// `path` is FI_PROVIDER_PATH as other programs have it.
Finding provider_filter(const std::string& path) {
  const std::string filter = environment("FI_PROVIDER");
  unsetenv("FI_PROVIDER");
  if (filter.empty()) return Finding::ok("selection", "FI_PROVIDER is unset, and hides nothing");
  const bool excludes = filter[0] == '^';
  const auto names = split(filter.substr(excludes), ',');
  auto offered = names_on(path);
  if (offered.empty()) offered.emplace_back(best_plugins().provider);  // once the path is mended
  const bool named = std::ranges::any_of(names, [&](const std::string& name) {
    const std::string provider =
        is_entry_name(name) ? kUsualPlugins.provider : name.substr(0, name.find(';'));
    return std::ranges::count(offered, provider) > 0;
  });
  if (named && !excludes && libfabric_is_intels() && offered.front() == kUsualPlugins.provider) {
    return Finding::warning(
        "selection", fmt::format("with FI_PROVIDER={}, Intel's libfabric has no net;shm", filter),
        "put lib/libfabric-netshm first on FI_PROVIDER_PATH, and export FI_PROVIDER=netshm");
  }
  if (named != excludes) return Finding::ok("selection", "FI_PROVIDER=" + filter);
  return Finding::warning("selection", fmt::format("FI_PROVIDER={} hides netshm", filter),
                          "export FI_PROVIDER=" + offered.front());
}

Finding library_version() {
  const std::string fact = fmt::format("version {}{}", format_version(fi_version()),
                                       libfabric_is_intels() ? ", Intel MPI's own" : "");
  if (fi_version() <= kNewestTested) return Finding::ok("libfabric", fact);
  return Finding::warning(
      "libfabric", fact + " is newer than any that netshm was tested with",
      fmt::format("if an entry is missing, use {}", format_version(kNewestTested)));
}

/// Only programs that find each other by host and port need the user's key.
Finding users_key() {
  constexpr const char* kTopic = "user's key";
  if (!setting_text("FI_NET_USER_KEY").empty()) return Finding::ok(kTopic, "from FI_NET_USER_KEY");
  const std::string file = user_key::path();
  if (!file.empty() && access(file.c_str(), F_OK) != 0 && errno == ENOENT)
    return Finding::ok(kTopic, file + " is made when a program meets by host and port");
  try {
    user_key::read(file);
    return Finding::ok(kTopic, file);
  } catch (const std::runtime_error& error) {
    return Finding::warning(kTopic, error.what(),
                            "mend that, or set FI_NET_USER_KEY   (MPI jobs need neither)");
  }
}

/// The hint "net" brings "net;shm" as well.
std::vector<Info> entries_named(const std::string& name) {
  std::vector<Info> entries;
  const Info all = get_info(rdm_hints(name).get());
  for (const fi_info* entry = all.get(); entry; entry = entry->next) {
    if (entry->fabric_attr->prov_name == name) entries.emplace_back(fi_dupinfo(entry));
  }
  return entries;
}

std::string inject_origin(const char* setting) {
  if (environment(setting).empty()) return "the default; hints may ask for more";
  return fmt::format("{}={}", setting, environment(setting));
}

std::string negotiation(size_t both, const std::vector<Info>& net, const std::vector<Info>& shm) {
  if (net.empty() || shm.empty()) return "agreed between net and shm";
  const size_t nets = net[0]->tx_attr->inject_size;
  const size_t shms = shm[0]->tx_attr->inject_size;
  return fmt::format("{} net's {} and shm's {}",
                     both == std::min(nets, shms) ? "the smaller of" : "negotiated from", nets,
                     shms);
}

/// Loopback, unless FI_NET_IFACE leaves that out. Nothing if it leaves out all.
std::vector<std::string> interface_for_traffic() {
  if (!has_items(setting_text("FI_NET_IFACE"))) return {"lo"};
  std::vector<std::string> domains = domains_of("net");
  std::erase(domains, "shm");
  if (std::ranges::count(domains, "lo") > 0) return {"lo"};
  domains.resize(std::min<size_t>(domains.size(), 1));
  return domains;
}

}  // namespace

Findings examine_environment(std::string& folder) {
  const std::string path = environment("FI_PROVIDER_PATH");
  return {Finding::ok("netshm", "version " NETSHM_VERSION), library_version(), plugin_path(folder),
          provider_filter(path), users_key()};
}

Findings examine_traffic() {
  if (libfabric_is_intels()) return examine_traffic({kNetshmPlugins.provider, "net"});
  return examine_traffic({std::begin(kEntryNames), std::end(kEntryNames)});
}

Findings examine_traffic(const std::vector<std::string>& contenders) {
  BenchOptions options;
  for (const std::string& entry : contenders) {
    options.contenders.push_back(Contender::parse(entry));
  }
  options.tests = {"latency"};
  options.operations = {Operation::kTagged};
  options.sizes = {256 << 10};
  options.parameters.duration = Seconds(0.005);
  options.parameters.verify = true;
  const std::vector<std::string> interface = interface_for_traffic();
  options.sites = make_sites({}, interface, {});
  options.rounds = 1;
  options.timeout = Seconds(10);
  options.progress = false;
  const Report report = run_benchmarks(options);

  Findings findings;
  for (const Result& result : report.results) {
    const std::string topic = "entry " + result.contender;
    const bool restricted =
        interface.empty() || (result.contender == "net;shm" && !environment("FI_NET_SHM").empty());
    const bool expects_shm =
        result.contender == "net;shm" ||
        (result.contender == kNetshmPlugins.provider && environment("FI_NET_SHM").empty());
    if (result.status == Result::Status::kUnavailable && restricted) {
      findings.push_back(Finding::ok(topic, "not tried: the settings leave it out"));
    } else if (result.status != Result::Status::kOk) {
      findings.push_back(Finding::failure(topic, result.error, kAskTheLog));
    } else if (result.path.empty()) {
      findings.push_back(Finding::failure(topic, "libfabric's own provider answers", kAskTheLog));
    } else if (expects_shm && result.path != "shm") {
      findings.push_back(Finding::warning(topic, "local messages took the NIC", kAskTheLog));
    } else {
      findings.push_back(Finding::ok(topic, "verified local messages arrive over " + result.path));
    }
  }
  return findings;
}

Finding examine_loading(const std::string& folder) {
  get_info(rdm_hints("net").get());  // makes libfabric load its plugins
  for (const char* name : {"/libnet-fi.so", "/libshm-fi.so"}) {
    const std::string path = folder + name;
    const auto opens = [&](int flags) {
      void* handle = dlopen(path.c_str(), RTLD_NOW | flags);
      return handle && dlclose(handle) == 0;
    };
    if (opens(RTLD_NOLOAD)) continue;
    if (opens(0)) return Finding::failure("plugins", "libfabric turned down " + path, kAskTheLog);
    return Finding::failure("plugins", dlerror(),
                            "build netshm on this system, or install it whole");
  }
  return Finding::ok("plugins", "libfabric has loaded both");
}

Findings examine_settings() {
  std::vector<std::string> names = variables_starting_with("FI_");
  std::erase_if(names, std::not_fn(KnownSettings::looks_ours));
  if (names.empty()) return {};
  const KnownSettings known;
  Findings findings;
  for (const std::string& name : names) {
    const std::string why = known.why_ignored(name);
    findings.push_back(why.empty() ? Finding::ok("setting", describe_variable(name))
                                   : Finding::warning("setting", why + ", and does nothing",
                                                      "man fi_net   (it lists them all)"));
  }
  return findings;
}

Finding examine_net_entry() {
  if (const auto entries = entries_named("net"); !entries.empty()) {
    return Finding::ok("interface", explain_choice(entries));
  }
  // libfabric has loaded the plugins, which read the settings anew for each query.
  for (const std::string& name : variables_starting_with("FI_")) {
    const std::string value = environment(name.c_str());
    unsetenv(name.c_str());
    const bool mended = !entries_named("net").empty();
    setenv(name.c_str(), value.c_str(), 1);
    if (!mended) continue;
    return Finding::failure("interface", describe_variable(name) + " leaves no net entry",
                            kAskTheLog);
  }
  return Finding::failure("interface", "there is no net entry", kAskTheLog);
}

std::string describe_entries() {
  const auto both = entries_named("net;shm");
  const auto net = entries_named("net");
  const auto shm = entries_named("shm");
  Table table;
  for (const char* title : {"entry", "domain", "fabric"}) table.add_column(title);
  table.add_column("inject", Table::Align::kRight);
  table.add_column("from");
  const auto add = [&](const std::vector<Info>& entries, auto origin) {
    for (const Info& entry : entries) {
      const size_t inject = entry->tx_attr->inject_size;
      table.add_row({entry->fabric_attr->prov_name, entry->domain_attr->name,
                     entry->fabric_attr->name, fmt::to_string(inject), origin(inject)});
    }
  };
  add(both, [&](size_t inject) { return negotiation(inject, net, shm); });
  add(net, [](size_t) { return inject_origin("FI_NET_INJECT_SIZE"); });
  add(shm, [](size_t) { return inject_origin("FI_SHM_INJECT_SIZE"); });
  return table.str();
}

}  // namespace netshm::tool
