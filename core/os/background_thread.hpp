#pragma once

#include <functional>
#include <thread>

#include "core/settings/settings.hpp"

namespace netshm {

/// Starts a thread that can live in somebody else's process: it blocks all signals but those of its
/// own faults, gets to run beside a rank that spins, and keeps to FI_NET_PROGRESS_AFFINITY. `name`
/// is a literal of at most 15 characters. Throws if there is no room for a thread.
std::thread start_background_thread(const char* name, const Settings& settings,
                                    std::function<void()> body);

}  // namespace netshm
