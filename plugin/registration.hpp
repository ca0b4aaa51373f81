// What libnetshm exports. The plugins are stubs over it, because they must share its state.
#pragma once

struct fi_provider;

extern "C" {
[[gnu::visibility("default")]] fi_provider* netshm_register_net() noexcept;
[[gnu::visibility("default")]] fi_provider* netshm_register_shm() noexcept;
[[gnu::visibility("default")]] fi_provider* netshm_register_netshm() noexcept;
[[gnu::visibility("default")]] fi_provider* netshm_register_tcp() noexcept;
[[gnu::visibility("default")]] fi_provider* netshm_register_rxm() noexcept;
}
