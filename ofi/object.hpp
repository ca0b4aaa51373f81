// How a C++ class becomes a fid, and its methods the C functions in libfabric's tables.
#pragma once

#include <atomic>
#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <climits>
#include <type_traits>

#include "core/base/c_boundary.hpp"
#include "core/base/likely.hpp"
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

  /// Whether we are in a forked child, and the object depends on what only an ancestor has. That
  /// process still uses its sockets and shared memory, so the child must not touch them.
  virtual bool inherited() const {
    const unsigned home = home_.load(std::memory_order_relaxed);
    return home == kAnyProcess ? parent_ && parent_->inherited() : home != fork_depth();
  }
  /// The object is about to get descriptors, threads or shared memory. From now on it is of no use
  /// to a forked child, and nor is anything that was opened on it.
  void tie_to_process() { home_.store(fork_depth(), std::memory_order_relaxed); }

  virtual int close() {
    // An ancestor's object stays in use by those that a child cannot really close.
    if (inherited() || (users_ > 0 && made_at_ != fork_depth())) return 0;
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

 private:
  static constexpr unsigned kAnyProcess = UINT_MAX;

  friend void intrusive_ptr_add_ref(Object* object) { ++object->users_; }
  friend void intrusive_ptr_release(Object* object) { --object->users_; }

  const Use<Object> parent_;
  std::atomic<int> users_ = 0;
  const unsigned made_at_ = fork_depth();
  std::atomic<unsigned> home_ = kAnyProcess;  // the fork_depth() of the process that it is tied to
};

constexpr const char* kInherited =
    "this object is the parent process's: open the domain and its endpoints after fork() or "
    "daemon()";

/// What a C entry point does about pthread_cancel. See core/os/cancellation.hpp.
enum class CallKind {
  control,   ///< disables cancellation until the call returns
  closing,   ///< the same, and it is allowed on an inherited object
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
    // Functions that cannot return an error must be safe on an inherited object.
    if constexpr (std::is_signed_v<Result> && Kind != CallKind::closing) {
      if (may_be_forked_child()) [[unlikely]]
        return run_unless_inherited<Result>(handle, args...);
    }
    return run<Result>(handle, args...);
  }

  static Class& self_of(auto* handle) {
    return static_cast<Class&>(*reinterpret_cast<typename Class::Handle*>(handle));
  }

  template <class Result, class Handle, class... Args>
  [[gnu::noinline]] static Result run_unless_inherited(Handle* handle,
                                                       Args... args) noexcept(Kind !=
                                                                              CallKind::blocking) {
    if (!self_of(handle).inherited()) return run<Result>(handle, args...);
    log::warn("{}", kInherited);
    return -FI_EOPBADSTATE;
  }

  template <class Result, class Handle, class... Args>
  [[gnu::noinline]] static Result run(Handle* handle,
                                      Args... args) noexcept(Kind != CallKind::blocking) {
    struct Nothing {};
    constexpr bool kDisablesCancellation = Kind == CallKind::control || Kind == CallKind::closing;
    [[maybe_unused]] const std::conditional_t<kDisablesCancellation, NoCancellation, Nothing> guard;
    Class& self = self_of(handle);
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
    if (likely(!may_be_forked_child()) && Shortcut(static_cast<Class&>(*handle), args...))
        [[likely]]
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
    auto* object = static_cast<Fid*>(typed);
    if (may_be_forked_child() && object->inherited()) fail(FI_EOPBADSTATE, "{}", kInherited);
    return dynamic_cast<Class*>(object);
  }

 protected:
  Fid(size_t fid_class, void* context, Object* parent, const auto&... more_for_base)
      : Base(parent, more_for_base...), CFid{} {
    this->fid = {fid_class, context, &fid_ops};
  }

 private:
  static inline fi_ops fid_ops = {
      .size = sizeof(fi_ops),
      .close = EntryPoint<Fid, &Object::close, CallKind::closing>{},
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
