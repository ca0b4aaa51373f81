#pragma once

#include <string>

namespace netshm::tool {

/// The domain of the first `net` entry under the current settings. It asks the provider's own code,
/// which is linked in, and so needs no libfabric. Throws if there is none, or a setting is wrong.
std::string first_domain();

}  // namespace netshm::tool
