#include "ofi/completion_queue.hpp"

#include <cstdio>

#include "engine/context.hpp"

namespace netshm {
namespace {

// A reader that always finds entries must still drive its endpoints.
constexpr uint32_t kMostReadsWithoutProgress = 64;

// The size of an entry in each fi_cq_format. Each format is a prefix of the next.
constexpr std::array kStrides = {sizeof(fi_cq_entry), sizeof(fi_cq_msg_entry),
                                 sizeof(fi_cq_data_entry), sizeof(fi_cq_tagged_entry)};

}  // namespace

const char* give_text(const char* message, char* out, size_t size) {
  if (!out || size == 0) return message;
  std::snprintf(out, size, "%s", message);
  return out;
}

fi_ops_cq CompletionQueue::cq_ops = {
    .size = sizeof(fi_ops_cq),
    .read = entry<&CompletionQueue::read, CallKind::polling>,
    .readfrom = entry<&CompletionQueue::read_from, CallKind::polling>,
    .readerr = entry<&CompletionQueue::read_error>,
    .sread = entry<&CompletionQueue::wait, CallKind::blocking>,
    .sreadfrom = entry<&CompletionQueue::wait_from, CallKind::blocking>,
    .signal = entry<&CompletionQueue::signal>,
    .strerror = entry<&CompletionQueue::explain>,
};

CompletionQueue::CompletionQueue(Object& domain, DueWork& triggers, uint32_t api_version,
                                 fi_cq_attr& attr, void* context,
                                 std::unique_ptr<CompletionOwner> owner)
    : Fid(FI_CLASS_CQ, context, &domain, attr.wait_obj, attr.wait_set, &triggers),
      buffer_(attr.size, wait_object(), std::move(owner)),
      has_threshold_(load<unsigned>(&attr.wait_cond) == FI_CQ_COND_THRESHOLD),
      api_version_(api_version) {
  allow_flags(attr.flags, FI_AFFINITY | (buffer_.has_owner() ? FI_PEER : 0), "fi_cq_open");
  if (load<unsigned>(&attr.format) > FI_CQ_FORMAT_TAGGED)
    fail(FI_EINVAL, "fi_cq_open: unknown format");
  if (attr.format == FI_CQ_FORMAT_UNSPEC) attr.format = FI_CQ_FORMAT_CONTEXT;
  stride_ = kStrides[attr.format - FI_CQ_FORMAT_CONTEXT];
  ops = &cq_ops;
  join_wait_set();
}

[[gnu::noinline]] ssize_t CompletionQueue::take_waiting(void* out, size_t count, fi_addr_t* sources,
                                                        bool drives) {
  if (drives) progress();
  const ssize_t result = take(out, count, sources);
  if (result == 0 || result == -FI_EAGAIN) read_nothing();
  return result;
}

/// fi_cq_read on a queue that has entries already. It usually takes them without a poll.
[[gnu::noinline]] ssize_t CompletionQueue::read_waiting(void* out, size_t count,
                                                        fi_addr_t* sources) {
  // Threads may race on this count. At worst the next poll comes a few reads later.
  const uint32_t reads = reads_without_progress_.load(std::memory_order_relaxed) + 1;
  const bool drives = count == 0 || !out || reads > kMostReadsWithoutProgress;
  reads_without_progress_.store(drives ? 0 : reads, std::memory_order_relaxed);
  if (!drives &&
      buffer_.take_single({&buffer_, static_cast<std::byte*>(out), stride_, count, sources}))
    return 1;
  return take_waiting(out, count, sources, drives);
}

/// While the queue is empty, the poll writes its completions straight into the caller's array.
[[gnu::always_inline]] inline ssize_t CompletionQueue::read_from(void* out, size_t count,
                                                                 fi_addr_t* sources) {
  if (!buffer_.empty() || !out) return read_waiting(out, count, sources);
  Reading reading{&buffer_, static_cast<std::byte*>(out), stride_, buffer_.has_owner() ? 0 : count,
                  sources};
  const size_t room = reading.room;
  try {
    contexts().for_each_awake([&](Context & ctx)
                                  __attribute__((always_inline)) { ctx.progress(&reading); });
    if (triggers().due()) [[unlikely]]
      triggers().fire();
  } catch (const std::exception&) {
    if (reading.room == room) throw;
    report_exception();
  }
  if (reading.room != room) return static_cast<ssize_t>(room - reading.room);
  if (!buffer_.empty() || buffer_.overrun()) return take(out, count, sources);
  read_nothing();
  return -FI_EAGAIN;
}

[[gnu::always_inline]] inline ssize_t CompletionQueue::read(void* out, size_t count) {
  return read_from(out, count, nullptr);
}

ssize_t CompletionQueue::read_error(fi_cq_err_entry* out, uint64_t /*flags*/) {
  const ssize_t result = take_error(&required(out, "buf"));
  // MPI_Probe spins on peeks that end in FI_ENOMSG. Its queue is never empty, but it is idle.
  if (result != 1 || out->err == FI_ENOMSG) read_nothing();
  return result;
}

ssize_t CompletionQueue::take_error(fi_cq_err_entry* out) {
  const Lock::Guard guard(lock_);
  Completion entry;
  if (!buffer_.take_error(entry, last_read_)) return -FI_EAGAIN;
  abi::CqErrorEntry result{entry.context,          entry.flags,      entry.size,
                           entry.buffer,           entry.data,       entry.tag,
                           last_read_.overflow,    last_read_.error, last_read_.error,
                           last_read_.data.data(), last_read_.size,  entry.source};
  if (out->err_data_size > 0 && out->err_data) {
    result.err_data = out->err_data;
    result.err_data_size = std::min(out->err_data_size, last_read_.size);
    if (result.err != FI_EADDRNOTAVAIL && result.err_data_size > 0)
      last_read_.data[result.err_data_size - 1] = '\0';
    std::memcpy(result.err_data, last_read_.data.data(), result.err_data_size);
  }
  const bool has_source = api_version_ >= FI_VERSION(1, 20);
  std::memcpy(out, &result, has_source ? sizeof result : offsetof(abi::CqErrorEntry, src_addr));
  return 1;
}

ssize_t CompletionQueue::wait_from(void* out, size_t count, fi_addr_t* sources,
                                   const void* condition, int timeout) {
  require_wait_object();
  // The threshold is the value of the pointer itself. If no queue can grow that long, as when the
  // application passes the address of a number, we ignore the threshold, as fi_cq(3) allows.
  const auto asked = reinterpret_cast<size_t>(condition);
  const size_t threshold =
      has_threshold_ && asked > 0 && asked <= buffer_.crowd() ? std::min(asked, count) : 1;
  uint64_t signals = 0;
  {
    const Lock::Guard guard(lock_);
    signals = signals_ - signal_pending_;
  }
  ssize_t result = -FI_EAGAIN;
  bool ended = false;
  // `done` takes the entries itself, or another thread could take them after it has said yes.
  const auto done = [&] {
    if (ended) return true;
    bool enough = false;
    {
      const Lock::Guard guard(lock_);
      enough = buffer_.holds(threshold);
      if (!enough && signals_ != signals) {
        signal_pending_ = false;
        ended = true;
      }
    }
    if (enough) result = take(out, count, sources);
    return ended = ended || result != -FI_EAGAIN;
  };
  wait_until(timeout, BlockingCall::OnSignal::returns, std::ref(done));
  return result == -FI_EAGAIN ? take(out, count, sources) : result;
}

int CompletionQueue::signal() {
  if (!wait_object()) fail(FI_ENOSYS, "fi_cq_signal: this queue was opened with FI_WAIT_NONE");
  {
    const Lock::Guard guard(lock_);
    ++signals_;
    signal_pending_ = true;
  }
  notify();
  return 0;
}

bool CompletionQueue::has_news(Asker asker) {
  const Lock::Guard guard(lock_);
  const bool signalled = asker == Asker::wait && std::exchange(signal_pending_, false);
  return buffer_.holds(1) || signalled;
}

const char* CompletionQueue::explain(int error, const void* data, char* out, size_t size) {
  if (error == FI_EADDRNOTAVAIL)
    return give_text("the sender is not in the address vector", out, size);
  if (error == FI_ENOMSG) return give_text("no matching message has arrived", out, size);
  const char* cause = static_cast<const char*>(data);
  return give_text(cause && *cause ? cause : error_name(error), out, size);
}

}  // namespace netshm
