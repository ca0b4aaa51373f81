#pragma once

#include "core/base/abi.hpp"
#include "core/base/log.hpp"

namespace netshm {

/// Runs the body of a function that C code calls. An exception is logged and becomes the result: a
/// negated FI_* code, or null. Only the unwinding of pthread_cancel passes through.
template <class Result, class Body>
[[gnu::always_inline]] inline Result guarded(Body&& body) {
  try {
    return body();
  } catch (const std::exception&) {
    const int code = report_refusal();
    if constexpr (std::is_pointer_v<Result>) {
      return nullptr;
    } else {
      return code;
    }
  }
}

/// Refuses a null pointer where a call needs an argument.
template <class T>
T& required(T* argument, const char* name) {
  if (!argument) fail(FI_EINVAL, "the argument `{}` is null", name);
  return *argument;
}

/// For hints and attributes that an application may leave out: null reads as all zeros.
template <class Attr>
const Attr& or_empty(const Attr* attr) {
  static const Attr empty{};
  return attr ? *attr : empty;
}

}  // namespace netshm
