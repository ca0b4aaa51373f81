// What libnetshm exports. The two plugins are stubs over it, because they must share its state.
#pragma once

struct fi_provider;

extern "C" {
[[gnu::visibility("default")]] fi_provider* netshm_register_net() noexcept;
[[gnu::visibility("default")]] fi_provider* netshm_register_shm() noexcept;
}
