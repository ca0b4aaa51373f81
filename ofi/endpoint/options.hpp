// The argument conventions of fi_getopt and fi_setopt.
#pragma once

#include "core/base/bytes.hpp"
#include "ofi/object.hpp"

namespace netshm {

template <class T>
int give_option(T option, void* value, size_t* size) {
  if (std::exchange(required(size, "optlen"), sizeof option) < sizeof option) return -FI_ETOOSMALL;
  store(&required(static_cast<std::byte*>(value), "optval"), option);
  return 0;
}

template <class T>
T option_value(const void* value, size_t size) {
  if (size != sizeof(T)) fail(FI_EINVAL, "fi_setopt: this option has {} bytes", sizeof(T));
  return load<T>(&required(static_cast<const std::byte*>(value), "optval"));
}

}  // namespace netshm
