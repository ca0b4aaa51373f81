#pragma once

#include <functional>
#include <thread>

#include "core/settings/settings.hpp"

namespace netshm {

/// Starts a thread that takes none of the application's signals, can preempt a rank that spins on
/// its core, and keeps to FI_NET_PROGRESS_AFFINITY. `name` is a literal of at most 15 characters.
/// Throws if the system has no room for another thread.
std::thread start_background_thread(const char* name, const Settings& settings,
                                    std::function<void()> body);

}  // namespace netshm
