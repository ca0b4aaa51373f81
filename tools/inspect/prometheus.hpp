#pragma once

#include "tools/inspect/survey.hpp"

namespace netshm::tool {

/// The counters in Prometheus's text format.
std::string to_prometheus(const Survey& survey);

}  // namespace netshm::tool
