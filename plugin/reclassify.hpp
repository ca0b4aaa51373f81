// The one place that touches libfabric's private state.
//
// `net;shm` has to come from a provider named "shm". But FI_PROVIDER=net hides every core provider
// of another name as it registers, and the hint "net" consults only "net" and the utility
// providers, which libfabric knows by the prefix "ofi_". So "shm" registers without a getinfo,
// which makes it a hook, and hooks are not hidden. When "net" registers, it gives "shm" its getinfo
// and changes its class to utility.
//
// The class is in fi_provider::context, whose layout is the same from libfabric 1.17 to 2.6. If it
// does not read as expected it is left alone, and all that is lost is `net;shm` under the hint
// "net".
#pragma once

#include "core/base/bytes.hpp"
#include "core/base/log.hpp"

#include <rdma/providers/fi_prov.h>

namespace netshm::plugin {

inline void reclassify_as_utility(fi_provider& provider) {
  struct CoreState {
    int provider_class;
    bool logging_disabled;
    bool layering_disabled;
  };
  constexpr int kUtility = 1;
  constexpr int kHook = 2;

  auto state = load<CoreState>(&provider.context);
  if (state.provider_class != kHook) {
    return log::info(
        "this libfabric keeps its providers in a new way: ask for net;shm by that name");
  }
  state.provider_class = kUtility;
  state.layering_disabled = false;
  store(&provider.context, state);
}

}  // namespace netshm::plugin
