// What is under test, as chosen by flag or by environment variable:
//
//   --entry=   NETSHM_TEST_ENTRY    composite (the default), net, shm, or any provider name
//   --domain=  NETSHM_TEST_DOMAIN   the domain; by default "lo", in a fresh network namespace
//              NETSHM_TEST_ODD_DOMAIN  another one for the odd ranks, such as a second NIC
//              NETSHM_TEST_SLOWDOWN a factor on every deadline, for slow machines
//              NETSHM_TEST_MEMORY   host (the default) or device: see device_view.hpp
#pragma once

#include <cstdint>
#include <string>

namespace fabtest {

inline constexpr const char* kComposite = "net;shm";
inline constexpr const char* kNetOnly = "net;^shm";
inline constexpr const char* kShmOnly = "shm";
inline constexpr const char* kMemory = "memory";  // the example in tests/memory_path

inline bool is_local_only(const std::string& provider) {
  return provider == kShmOnly || provider == kMemory;
}

struct Target {
  std::string provider = kComposite;
  std::string domain = "lo";
  double slowdown = 1;
  std::string odd_domain;
  bool device_memory = false;

  bool composite() const { return provider == kComposite; }
  bool has_net() const { return !is_local_only(provider); }
  bool has_shm() const { return composite() || is_local_only(provider); }
  bool on_loopback() const { return domain == "lo"; }
};

Target& target();

// Reads the environment, then the flags. Throws on a flag that it does not know.
void choose_target(int argc, char** argv);

// The number in an environment variable, such as a count of rounds.
uint64_t env_number(const char* name, uint64_t fallback);

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kSanitized = true;
#elif defined(__has_feature)
inline constexpr bool kSanitized =
    __has_feature(address_sanitizer) || __has_feature(thread_sanitizer);
#else
inline constexpr bool kSanitized = false;
#endif

}  // namespace fabtest
