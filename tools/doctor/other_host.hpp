// `netshm doctor --listen` and `--connect`: whether two hosts can work together.
//
// Both sides run the same steps, keep in step over TCP, and come to the same findings. The key is
// never sent, nor anything made from it: netshm's own handshake tells whether the keys agree.
#pragma once

#include "tools/doctor/finding.hpp"
#include "tools/support/posix.hpp"

namespace netshm::tool {

/// Each side uses the first `net` entry that its own settings give, as a job would.
Findings examine_other_host(Fd connection);

}  // namespace netshm::tool
