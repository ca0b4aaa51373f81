// CUDA memory as an application has it, for the benchmark, the doctor and the tests. A process
// cannot use CUDA after a fork, so one that forks must leave this to its children.
#pragma once

#include <span>

#include "core/hmem/cuda_api.hpp"
#include "tools/support/error.hpp"

namespace netshm::tool {

/// The first device that CUDA_VISIBLE_DEVICES leaves.
class Gpu {
 public:
  /// Throws Unavailable if there is none.
  static const Gpu& get() {
    static const Gpu gpu;
    return gpu;
  }

  const cuda::Api& api() const { return api_; }
  int device() const { return device_; }
  std::string name() const {
    std::array<char, 256> name{};
    check(api_.device_name(name.data(), name.size(), device_), "cuDeviceGetName");
    return name.data();
  }

  /// Makes a call with the device's context current, and waits for what it has put on `stream`.
  template <class Call>
  void run(const char* name, Call&& call) const {
    check(api_.push_context(context_), "cuCtxPushCurrent");
    cuda::Result result = call(stream_);
    if (result == cuda::kSuccess) result = api_.synchronize_stream(stream_);
    cuda::ContextHandle popped = nullptr;
    api_.pop_context(&popped);
    check(result, name);
  }

 private:
  Gpu() {
    std::string why_not;
    const auto api = cuda::Api::load(why_not);
    if (!api) throw Unavailable("there is no CUDA driver: " + why_not);
    api_ = *api;
    if (const cuda::Result result = api_.init(0)) {
      throw Unavailable(std::string("there is no CUDA device: ") + api_.name_of(result));
    }
    check(api_.device(&device_, 0), "cuDeviceGet");
    check(api_.retain_primary_context(&context_, device_), "cuDevicePrimaryCtxRetain");
    run("cuStreamCreate",
        [this](auto) { return api_.create_stream(&stream_, cuda::kStreamNonBlocking); });
  }
  void check(cuda::Result result, const std::string& call) const {
    if (result != cuda::kSuccess) throw std::runtime_error(call + ": " + api_.name_of(result));
  }

  cuda::Api api_;
  int device_ = 0;
  cuda::ContextHandle context_ = nullptr;
  cuda::StreamHandle stream_ = nullptr;
};

/// One allocation. Its copies are complete when they return.
class GpuMemory {
 public:
  explicit GpuMemory(size_t size) {
    gpu_.run("cuMemAlloc", [&](auto) { return gpu_.api().allocate(&start_, size + (size == 0)); });
  }
  GpuMemory(const GpuMemory&) = delete;
  ~GpuMemory() {
    try {
      gpu_.run("cuMemFree", [&](auto) { return gpu_.api().deallocate(start_); });
    } catch (const std::runtime_error&) {  // the device has failed, and its user has heard that
    }
  }

  /// Not for the processor to touch.
  std::byte* data() const { return reinterpret_cast<std::byte*>(start_); }

  void write(size_t offset, std::span<const std::byte> from) const {
    gpu_.run("cuMemcpyHtoDAsync", [&](auto stream) {
      return gpu_.api().copy_to_device(start_ + offset, from.data(), from.size(), stream);
    });
  }
  void read(size_t offset, std::span<std::byte> to) const {
    gpu_.run("cuMemcpyDtoHAsync", [&](auto stream) {
      return gpu_.api().copy_to_host(to.data(), start_ + offset, to.size(), stream);
    });
  }
  void copy_from(const GpuMemory& other, size_t size) const {
    gpu_.run("cuMemcpyDtoDAsync", [&](auto stream) {
      return gpu_.api().copy_on_device(start_, other.start_, size, stream);
    });
  }

 private:
  const Gpu& gpu_ = Gpu::get();
  cuda::Address start_ = 0;
};

}  // namespace netshm::tool
