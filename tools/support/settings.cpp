#include "tools/support/settings.hpp"

#include <fmt/format.h>

#include "tools/support/fabric.hpp"
#include "tools/support/posix.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

std::multiset<std::string> settings_listed(bool with_plugins) {
  const std::string lines = answer_of_child([with_plugins] {
    if (with_plugins) {
      offer_plugins();
    } else {
      setenv("FI_PROVIDER_PATH", "/dev/null", 1);  // unset, it would mean libfabric's own folder
    }
    fi_param* parameters = nullptr;
    int count = 0;
    check(fi_getparams(&parameters, &count), "fi_getparams");
    std::string names;
    for (int i = 0; i < count; ++i) names += fmt::format("{}\n", parameters[i].name);
    fi_freeparams(parameters);
    return names;
  });
  const std::vector<std::string> names = split(lines, '\n');
  return {names.begin(), names.end()};
}

}  // namespace

KnownSettings::KnownSettings()
    : built_in_(settings_listed(false)), with_plugins_(settings_listed(true)) {}

std::string KnownSettings::why_ignored(const std::string& name) const {
  if (!with_plugins_.contains(name)) return name + " is not a setting";
  if (!looks_ours(name) || is_plugins(name)) return "";
  return fmt::format("{} is a setting of libfabric's own {}, not of netshm", name,
                     lower_case(name.substr(3, 3)));
}

std::vector<std::string> domains_of(const std::string& provider) {
  const std::string lines = answer_of_child([&] {
    unsetenv("FI_LOG_LEVEL");  // its log would be taken for the program's
    std::string names;
    const Info all = get_info(rdm_hints(provider).get());
    for (const fi_info* entry = all.get(); entry; entry = entry->next) {
      names += fmt::format("{}\n", entry->domain_attr->name);
    }
    return names;
  });
  return split(lines, '\n');
}

}  // namespace netshm::tool
