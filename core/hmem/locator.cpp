#include "core/hmem/locator.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <mutex>

#include "core/base/log.hpp"
#include "core/hmem/cuda.hpp"
#include "core/tables/pinned_region.hpp"

namespace netshm::hmem {
namespace {

// Readers take no lock: a row is written once, before row_count grows to include it.
std::array<Memory, 256> rows;
std::atomic<size_t> row_count = 1;

Place intern(const Memory& memory) {
  const auto find = [&memory](size_t count) -> size_t {
    return std::find(rows.begin(), rows.begin() + count, memory) - rows.begin();
  };
  if (const size_t count = row_count, index = find(count); index < count) return Place(index);
  const std::lock_guard guard(per_process<std::mutex>());
  const size_t index = find(row_count);
  if (index == rows.size()) fail(FI_ENOSPC, "a process can use {} devices", rows.size() - 1);
  if (index == row_count) {
    rows[index] = memory;
    ++row_count;
  }
  return Place(index);
}

std::string iface_name(unsigned iface) {
  constexpr std::array kNames = {"SYSTEM", "CUDA", "ROCR", "ZE", "NEURON", "SYNAPSEAI"};
  return iface < kNames.size() ? text("FI_HMEM_{}", kNames[iface]) : text("iface {}", iface);
}

/// Has the kernel read this byte. Returns 0, EFAULT if the processor cannot, or another errno.
int probe(const void* address) {
  std::byte copy{};
  const iovec to{&copy, 1};
  const iovec from{const_cast<void*>(address), 1};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) < 0 ? errno : 0;
}

[[noreturn]] ssize_t refuse_copy(fi_hmem_iface iface) {
  fail(kCopyFailed,
       "shm cannot copy this {} memory of its owner's: set FI_EFA_ENABLE_SHM_TRANSFER=0, or take "
       "netshm off FI_PROVIDER_PATH",
       iface_name(load<unsigned>(&iface)));
}

/// Memory whose every copy fails.
Place uncopyable_place(unsigned iface) {
  return intern({iface, 0, [](void*, size_t, fi_hmem_iface of, auto...) { return refuse_copy(of); },
                 [](fi_hmem_iface of, auto...) { return refuse_copy(of); }});
}

}  // namespace

const Memory& memory_at(Place place) { return rows[static_cast<size_t>(place)]; }
void* descriptor_of(Place place) { return &rows[static_cast<size_t>(place)]; }

Locator::Locator(const fi_info& info, uint64_t caps)
    : serves_owner_(info.domain_attr->caps & FI_PEER && info.domain_attr->mr_mode & FI_MR_HMEM),
      enabled_(caps & FI_HMEM || serves_owner_),
      has_cuda_(enabled_ && cuda::driver()),
      detects_(has_cuda_ && !(info.domain_attr->mr_mode & FI_MR_HMEM)) {}

void Locator::set_override(const fi_hmem_override_ops& ops) {
  if (ops.size < sizeof ops || !ops.copy_from_hmem_iov || !ops.copy_to_hmem_iov) {
    fail(FI_EINVAL, "fi_set_ops: the override needs its size and both functions");
  }
  if (settled_) fail(FI_EOPBADSTATE, "fi_set_ops: the override must precede the first endpoint");
  override_ = {.copy_from = ops.copy_from_hmem_iov, .copy_to = ops.copy_to_hmem_iov};
}

Place Locator::place_for(unsigned iface, uint64_t device) const {
  return intern({iface, device, override_.copy_from, override_.copy_to});
}

Place Locator::detect(const void* buffer) const {
  if (!calls_cuda()) return Place::host;
  const cuda::PointerInfo info = cuda::inspect(buffer);
  // Host memory must still pass, as when a failed kernel is being reported.
  if (info.result != cuda::kSuccess && info.result != cuda::kNotInitialized &&
      probe(buffer) == EFAULT)
    fail(kCopyFailed, "cuPointerGetAttributes: {}", cuda::driver()->name_of(info.result));
  if (!info.on_device()) return Place::host;
  if (!has_override()) cuda::make_copies_synchronous(buffer);
  return place_for(FI_HMEM_CUDA, info.device);
}

Place Locator::of_region(const struct fi_mr_attr& attr, iovec memory, uint64_t flags) const {
  // Without FI_HMEM `iface` means nothing, and an older application's fi_mr_attr ends before it.
  if (!enabled_ || flags & FI_HMEM_HOST_ALLOC || attr.iov_count == 0) return Place::host;
  try {
    return copyable_place(attr, memory);
  } catch (const Error& error) {
    if (!serves_owner_) throw;
    if (probe(memory.iov_base) == 0) return Place::host;
    log::info("local transfers of this region will fail: {}", error.what());
    return uncopyable_place(load<unsigned>(&attr.iface));
  }
}

Place Locator::copyable_place(const struct fi_mr_attr& attr, iovec memory) const {
  const auto iface = load<unsigned>(&attr.iface);
  if (iface != FI_HMEM_SYSTEM && has_override()) {
    return place_for(iface, static_cast<unsigned>(attr.device.cuda));  // each vendor's is an int
  }
  if (iface != FI_HMEM_SYSTEM && (iface != FI_HMEM_CUDA || !has_cuda_)) {
    fail(FI_ENOSYS, "fi_mr_regattr: {} memory needs {}FI_SET_OPS_HMEM_OVERRIDE", iface_name(iface),
         iface == FI_HMEM_CUDA ? "the driver of CUDA 12.1 or later (libcuda.so.1), or " : "");
  }
  if (memory.iov_len == 0) return Place::host;
  const Place place = detect(memory.iov_base);
  if (place == Place::host && iface == FI_HMEM_CUDA &&
      cuda::inspect(memory.iov_base).memory_type == 0) {
    fail(FI_EINVAL, "fi_mr_regattr: FI_HMEM_CUDA, but the driver does not know {}",
         memory.iov_base);
  }
  return place;
}

Place Locator::of(const void* buffer, size_t size, const void* desc) const {
  if (!enabled_ || is_plain(desc) || size == 0) return Place::host;
  const size_t row = (uintptr_t(desc) - uintptr_t(rows.data())) / sizeof(Memory);
  if (row < rows.size()) return Place(row);
  return PinnedRegion::named_by(desc) != RegionId::none ? Place::host : detect(buffer);
}

}  // namespace netshm::hmem
