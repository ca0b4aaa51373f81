// The only file that compiles fmt's implementation, so that the others need only <fmt/core.h>.
#include <fmt/format.h>

#include "core/base/log.hpp"

namespace netshm {

std::string format_text(fmt::string_view format, fmt::format_args arguments) {
  return fmt::vformat(format, arguments);
}

}  // namespace netshm
