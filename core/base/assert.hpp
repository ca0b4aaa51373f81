// Invariants. They are checked in the tests, the simulation and the fuzzers, which define
// NETSHM_ASSERTIONS; the library that users get has no code for them.
//
// An assertion is about our own state. Input from an application, the wire or shared memory is
// refused with an error instead.
#pragma once

#ifdef NETSHM_ASSERTIONS
#undef NDEBUG
#include <cassert>
#define NETSHM_ASSERT(...) assert((__VA_ARGS__))
#else
#define NETSHM_ASSERT(...) static_cast<void>(sizeof(!(__VA_ARGS__)))
#endif
