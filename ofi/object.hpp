// How a C++ class becomes a fid, and its methods the C functions in libfabric's tables.
#pragma once

#include <atomic>
#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <type_traits>

#include "core/base/c_boundary.hpp"
#include "core/os/cancellation.hpp"
#include "core/os/descriptor.hpp"

namespace netshm {

/// A pointer that makes fi_close of its target fail with -FI_EBUSY. It never frees the target.
template <class T>
using Use = boost::intrusive_ptr<T>;

/// What every fid can do. Methods refuse by throwing Error.
class Object {
 public:
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  bool is_child_of(const Object& other) const { return parent_.get() == &other; }

  virtual int close() {
    if (inherited()) return 0;
    if (users_ > 0) fail(FI_EBUSY, "fi_close: {} other objects still use this one", users_.load());
    const int result = finish();
    delete this;
    return result;
  }
  virtual int bind(fid* /*other*/, uint64_t /*flags*/) {
    fail(FI_ENOSYS, "nothing can be bound to this kind of object");
  }
  virtual int control(int command, void* /*argument*/) {
    fail(FI_ENOSYS, "fi_control: this kind of object has no command {}", command);
  }
  virtual int open_ops(const char* /*name*/, uint64_t /*flags*/, void** /*ops*/, void*) {
    return -FI_ENOSYS;
  }
  virtual int set_ops(const char* /*name*/, uint64_t /*flags*/, void* /*ops*/, void*) {
    return -FI_ENOSYS;
  }

 protected:
  /// `parent`, such as a queue's domain, cannot be closed before this object. A fabric has none.
  explicit Object(Object* parent) : parent_(parent) {}
  /// The last step of fi_close, which passes the result on. The object is freed even on an error.
  virtual int finish() { return 0; }
  /// Whether we are in a forked child and an ancestor made this object. That process still uses
  /// its sockets and shared memory, so the child must not tear them down.
  bool inherited() const { return fork_depth_ != fork_depth(); }

 private:
  friend void intrusive_ptr_add_ref(Object* object) { ++object->users_; }
  friend void intrusive_ptr_release(Object* object) { --object->users_; }

  const Use<Object> parent_;
  std::atomic<int> users_ = 0;
  const unsigned fork_depth_ = fork_depth();
};

/// What a C entry point does about pthread_cancel. See core/os/cancellation.hpp.
enum class CallKind {
  control,   ///< disables cancellation until the call returns
  polling,   ///< saves that cost, so each system call under it must guard itself
  blocking,  ///< like `polling`, but the thread may be cancelled while it sleeps
};

template <class Result, class... Args>
using CFunction = Result (*)(Args...);

/// `entry<function>` converts to a C function for one of libfabric's tables. The C function finds
/// the object behind its first argument, and calls `function`: either a method of that object, or a
/// free function that takes the object by reference.
template <class Class, auto Function, CallKind Kind = CallKind::control>
struct EntryPoint {
  template <class Result, class Handle, class... Args>
  static Result call(Handle* handle, Args... args) noexcept(Kind != CallKind::blocking) {
    struct Nothing {};
    [[maybe_unused]] const std::conditional_t<Kind == CallKind::control, NoCancellation, Nothing>
        guard;
    auto& self = static_cast<Class&>(*reinterpret_cast<typename Class::Handle*>(handle));
    return guarded<Result>([&]() __attribute__((always_inline)) {
      if constexpr (std::is_member_pointer_v<decltype(Function)>) {
        return (self.*Function)(args...);
      } else {
        return Function(self, args...);
      }
    });
  }

  template <class Result, class... Args>
  constexpr operator CFunction<Result, Args...>() const {
    return call;
  }
};

/// The same, but `Shortcut` is tried first, and the call returns 0 if that says that it is done. If
/// it calls nothing, the C function needs no stack frame and saves fewer registers.
template <class Class, auto Shortcut, auto Function>
struct ShortcutEntryPoint {
  template <class Result, class Handle, class... Args>
  [[gnu::noinline]] static Result call_fully(Handle* handle, Args... args) noexcept {
    return EntryPoint<Class, Function, CallKind::polling>::template call<Result>(handle, args...);
  }
  template <class Result, class Handle, class... Args>
  static Result call(Handle* handle, Args... args) noexcept {
    if (Shortcut(static_cast<Class&>(*handle), args...)) [[likely]]
      return 0;
    return call_fully<Result>(handle, args...);
  }

  template <class Result, class... Args>
  constexpr operator CFunction<Result, Args...>() const {
    return call;
  }
};

template <class Class, class Member>
Class class_of(Member Class::*);
template <class Result, class Class, class... Args>
Class class_of(Result (*)(Class&, Args...));

template <auto Function, CallKind Kind = CallKind::control>
inline constexpr EntryPoint<decltype(class_of(Function)), Function, Kind> entry;

/// Converts to any C function, which then returns -FI_ENOSYS.
inline constexpr struct Unsupported {
  template <class Result, class... Args>
  constexpr operator CFunction<Result, Args...>() const {
    return [](Args...) -> Result { return -FI_ENOSYS; };
  }
} kUnsupported;

/// An Object that is also the C structure `CFid`, such as fid_cq, which applications hold.
template <class CFid, class Base = Object>
class Fid : public Base, public CFid {
 public:
  using Handle = CFid;

  /// The object of class `Class` behind an application's handle, or null if it is anything else.
  template <class Class>
  static Class* behind(const struct fid* handle) {
    if (!handle || handle->ops != &fid_ops) return nullptr;
    auto* typed = reinterpret_cast<CFid*>(const_cast<struct fid*>(handle));
    return dynamic_cast<Class*>(static_cast<Fid*>(typed));
  }

 protected:
  Fid(size_t fid_class, void* context, Object* parent, const auto&... more_for_base)
      : Base(parent, more_for_base...), CFid{} {
    this->fid = {fid_class, context, &fid_ops};
  }

 private:
  static inline fi_ops fid_ops = {
      .size = sizeof(fi_ops),
      .close = EntryPoint<Fid, &Object::close>{},
      .bind = EntryPoint<Fid, &Object::bind>{},
      .control = EntryPoint<Fid, &Object::control>{},
      .ops_open = EntryPoint<Fid, &Object::open_ops>{},
      .ops_set = EntryPoint<Fid, &Object::set_ops>{},
  };
};

template <class Class>
Class* object_behind(const void* handle) {
  return Class::template behind<Class>(static_cast<const fid*>(handle));
}

inline void allow_flags(uint64_t flags, uint64_t known, const char* call) {
  if (flags & ~known) fail(FI_EBADFLAGS, "{}: unsupported flags {:#x}", call, flags & ~known);
}

/// Makes a `Class` for the application, which frees it with fi_close.
template <class Class, class Handle, class... Args>
int hand_out(Handle** out, Args&&... args) {
  Handle*& result = required(out, "result");
  result = new Class(std::forward<Args>(args)...);
  return 0;
}

}  // namespace netshm
