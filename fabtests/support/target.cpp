#include "fabtests/support/target.hpp"

#include <cstdlib>
#include <span>
#include <stdexcept>
#include <string_view>

namespace fabtest {
namespace {

// The short names spare shells and CMake the semicolons.
std::string provider_of(std::string_view entry) {
  if (entry == "composite") return kComposite;
  if (entry == "net") return kNetOnly;
  return std::string(entry);
}

}  // namespace

Target& target() {
  static Target chosen;
  return chosen;
}

void choose_target(int argc, char** argv) {
  if (const char* entry = getenv("NETSHM_TEST_ENTRY")) target().provider = provider_of(entry);
  if (const char* domain = getenv("NETSHM_TEST_DOMAIN")) target().domain = domain;
  if (const char* domain = getenv("NETSHM_TEST_ODD_DOMAIN")) target().odd_domain = domain;
  if (const char* memory = getenv("NETSHM_TEST_MEMORY")) {
    target().device_memory = memory == std::string_view("device");
  }
  target().slowdown = static_cast<double>(env_number("NETSHM_TEST_SLOWDOWN", kSanitized ? 4 : 1));

  for (std::string_view flag : std::span(argv, argc).subspan(1)) {
    const std::string_view value = flag.substr(flag.find('=') + 1);
    if (flag.starts_with("--entry=")) {
      target().provider = provider_of(value);
    } else if (flag.starts_with("--domain=")) {
      target().domain = value;
    } else {
      throw std::invalid_argument("unknown flag " + std::string(flag));
    }
  }
}

uint64_t env_number(const char* name, uint64_t fallback) {
  const char* text = getenv(name);
  return text != nullptr ? std::stoull(text) : fallback;
}

}  // namespace fabtest
