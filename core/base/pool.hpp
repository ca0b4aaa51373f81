#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>
#include <vector>

namespace netshm {

/// Recycles objects, so that the steady state allocates nothing. Each has a small number by which
/// a remote peer can name it. Each user must bound how many it takes. Not thread-safe.
template <class T>
class Pool {
 public:
  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    for_each([](T& object) { object.~T(); });
  }

  /// Members without an initialiser stay unset.
  T& take() { return *new (take_storage()) T; }
  template <class... Args>
  [[gnu::always_inline]] T& take(const Args&... arguments) {
    return *new (take_storage()) T(arguments...);
  }

  void give_back(T& object) {
    object.~T();
    auto* slot = reinterpret_cast<Slot*>(&object);
    slot->next_free = free_;
    free_ = slot;
    --in_use_;
  }

  /// After this the next take() cannot throw.
  void reserve() {
    if (!free_) [[unlikely]]
      grow();
  }

  bool has_spare() const { return free_ != nullptr; }
  size_t in_use() const { return in_use_; }

  static uint32_t number_of(const T& object) {
    return reinterpret_cast<const Slot*>(&object)->number;
  }

  /// Null unless `number` names an object in use. It may come from the wire unchecked.
  T* find(uint64_t number) const {
    if (number / kSlab >= slabs_.size()) return nullptr;
    Slot& slot = slabs_[number / kSlab][number % kSlab];
    return slot.next_free == &slot ? std::launder(reinterpret_cast<T*>(slot.storage)) : nullptr;
  }

  /// `visit` may give back any object.
  template <class Visit>
  void for_each(Visit&& visit) const {
    for (size_t number = 0; in_use_ > 0 && number < slabs_.size() * kSlab; ++number) {
      if (T* object = find(number)) visit(*object);
    }
  }

 private:
  static constexpr size_t kSlab = 32;

  struct Slot {
    alignas(T) std::byte storage[sizeof(T)];
    Slot* next_free;  // the slot itself while it is in use
    uint32_t number;
  };

  [[gnu::always_inline]] void* take_storage() {
    reserve();
    Slot* slot = free_;
    free_ = std::exchange(slot->next_free, slot);
    ++in_use_;
    return slot->storage;
  }

  [[gnu::noinline]] void grow() {
    const size_t first = slabs_.size() * kSlab;
    Slot* slab = slabs_.emplace_back(std::make_unique<Slot[]>(kSlab)).get();
    for (size_t i = kSlab; i-- > 0;) {
      slab[i].number = static_cast<uint32_t>(first + i);
      slab[i].next_free = free_;
      free_ = &slab[i];
    }
  }

  Slot* free_ = nullptr;
  size_t in_use_ = 0;
  std::vector<std::unique_ptr<Slot[]>> slabs_;
};

}  // namespace netshm
