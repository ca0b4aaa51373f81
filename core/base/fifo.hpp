#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <memory>

namespace netshm {

/// A queue in a circular array. Unlike std::deque it allocates only to grow, and unlike
/// boost::circular_buffer it wraps by a mask and never constructs or destroys a slot. It has no
/// limit, so each user must bound its length.
template <class T>
class Fifo {
 public:
  size_t size() const { return tail_ - head_; }
  bool empty() const { return tail_ == head_; }
  bool full() const { return size() == capacity_; }

  T& operator[](size_t index) { return slots_[(head_ + index) & (capacity_ - 1)]; }
  const T& operator[](size_t index) const { return slots_[(head_ + index) & (capacity_ - 1)]; }
  T& front() { return (*this)[0]; }
  const T& front() const { return (*this)[0]; }
  T& back() { return (*this)[size() - 1]; }

  /// As std::partition_point: the index of the first entry for which `is_before` is false.
  size_t partition_point(auto is_before) const {
    size_t index = 0;
    for (size_t beyond = size(); index < beyond;) {
      const size_t middle = (index + beyond) / 2;
      is_before((*this)[middle]) ? index = middle + 1 : beyond = middle;
    }
    return index;
  }

  /// Appends a slot for the caller to fill.
  T& push() {
    if (full()) [[unlikely]]
      reserve(size() + 1);
    return slots_[tail_++ & (capacity_ - 1)];
  }
  void pop(size_t count = 1) { head_ += count; }
  /// Also moves back to the start of the array, whose lines are likely to be cached.
  void clear() { head_ = tail_ = 0; }

  void reserve(size_t count) {
    if (count > capacity_) grow(std::bit_ceil(std::max<size_t>(count, 8)));
  }

 private:
  [[gnu::noinline]] void grow(size_t capacity) {
    auto slots = std::make_unique_for_overwrite<T[]>(capacity);
    const size_t count = size();
    for (size_t i = 0; i < count; ++i) slots[i] = std::move((*this)[i]);
    slots_ = std::move(slots);
    capacity_ = capacity;
    head_ = 0;
    tail_ = count;
  }

  std::unique_ptr<T[]> slots_;
  size_t capacity_ = 0;
  size_t head_ = 0;
  size_t tail_ = 0;
};

}  // namespace netshm
