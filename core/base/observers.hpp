#pragma once

#include <vector>

#include "core/base/lock.hpp"

namespace netshm {

/// Objects to call back. Once remove() has returned, no thread is still calling the removed one.
template <class T>
class Observers {
 public:
  void add(T& observer) {
    const Lock::Guard guard(lock_);
    observers_.push_back(&observer);
  }
  void remove(T& observer) {
    const Lock::Guard guard(lock_);
    std::erase(observers_, &observer);
  }
  template <class Visit>
  [[gnu::always_inline]] void for_each(Visit&& visit) {
    const Lock::Guard guard(lock_);
    for (T* observer : observers_) visit(*observer);
  }

 private:
  Lock lock_;
  std::vector<T*> observers_;
};

}  // namespace netshm
