// Which FI_* variables mean something, to whom, and what they leave on offer.
#pragma once

#include <set>
#include <string>
#include <vector>

namespace netshm::tool {

class KnownSettings {
 public:
  /// Asks libfabric in two children, so this process must not have called it yet.
  KnownSettings();

  /// Whether the name starts like a setting of netshm's.
  static bool looks_ours(const std::string& name) {
    return name.starts_with("FI_NET_") || name.starts_with("FI_SHM_");
  }
  /// Whether libfabric or one of its own providers reads it, when netshm does not hide that one.
  bool is_built_in(const std::string& name) const { return built_in_.contains(name); }
  /// Whether any plugin reads the variable. If looks_ours() holds too, that plugin is netshm.
  bool is_plugins(const std::string& name) const {
    return with_plugins_.count(name) > built_in_.count(name);
  }
  /// Why the variable does nothing once the plugins are loaded; empty if it does something.
  std::string why_ignored(const std::string& name) const;

 private:
  // A name is listed once for each provider that defines it, hidden or not.
  std::multiset<std::string> built_in_;
  std::multiset<std::string> with_plugins_;
};

/// The domain of each entry that a program would be offered, in their order. A child asks, as
/// libfabric would leave its signal handlers and its reading of the environment in this process.
std::vector<std::string> domains_of(const std::string& provider);

}  // namespace netshm::tool
