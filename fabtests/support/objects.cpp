#include "fabtests/support/objects.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "fabtests/support/device_view.hpp"

namespace fabtest {
namespace {

thread_local std::vector<Cq*> driven_queues;

const Completion& succeeded(const Completion& completion) {
  if (completion.err == 0) return completion;
  throw Failure(std::string("an operation failed: ") + fi_strerror(completion.err) + ": " +
                completion.text);
}

Completion read_error(fid_cq* cq, const fi_cq_err_entry& error) {
  Completion completion{
      {error.op_context, error.flags, error.len, host_view(error.buf), error.data, error.tag}};
  completion.err = error.err;
  completion.olen = error.olen;
  const auto* data = static_cast<const uint8_t*>(error.err_data);
  if (data != nullptr) completion.err_data.assign(data, data + error.err_data_size);
  char text[256] = "";
  completion.text = fi_cq_strerror(cq, error.prov_errno, error.err_data, text, sizeof text);
  return completion;
}

}  // namespace

void progress() {
  for (Cq* cq : driven_queues) fi_cq_read(*cq, nullptr, 0);
}

ssize_t checked(ssize_t result, const char* call, const char* file, int line) {
  if (result >= 0) return result;
  throw Failure(std::string(file) + ":" + std::to_string(line) + ": " + call + ": " +
                fi_strerror(static_cast<int>(-result)));
}

Info make_hints(const Config& config) {
  Info hints(fi_allocinfo());
  hints->caps = config.caps | (target().device_memory ? FI_HMEM : 0);
  hints->ep_attr->type = FI_EP_RDM;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  hints->domain_attr->mr_mode = config.mr_mode;
  hints->domain_attr->threading = config.threading;
  hints->domain_attr->data_progress = config.progress;
  hints->fabric_attr->prov_name = strdup(config.provider.c_str());
  if (!is_local_only(config.provider)) hints->domain_attr->name = strdup(target().domain.c_str());
  if (config.hints) config.hints(*hints);
  return hints;
}

Info find_entry(const Config& config) {
  const uint64_t flags = config.node != nullptr || config.service != nullptr ? FI_SOURCE : 0;
  const Info hints = make_hints(config);
  fi_info* entries = nullptr;
  FI_CHECK(fi_getinfo(config.version, config.node, config.service, flags, hints.get(), &entries));
  return Info(entries);
}

Domain::Domain(const Config& config) : Domain(find_entry(config)) {}

Domain::Domain(Info entry) : info(std::move(entry)) {
  FI_CHECK(fi_fabric(info->fabric_attr, fabric.out(), nullptr));
  FI_CHECK(fi_domain(fabric, info.get(), domain.out(), nullptr));
}

Av::Av(Domain& domain, fi_av_attr attr) { FI_CHECK(fi_av_open(domain, &attr, out(), nullptr)); }

fi_addr_t Av::insert(const Bytes& name) {
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  if (FI_CHECK(fi_av_insert(*this, name.data(), 1, &address, 0, nullptr)) != 1) {
    throw Failure("fi_av_insert refused an endpoint's name");
  }
  return address;
}

Cq::Cq(Domain& domain, fi_cq_attr attr) {
  FI_CHECK(fi_cq_open(domain, &attr, out(), this));
  driven_queues.push_back(this);
}

Cq::~Cq() { std::erase(driven_queues, this); }

std::optional<Completion> Cq::read() {
  fi_cq_tagged_entry entry{};
  fi_addr_t source = FI_ADDR_NOTAVAIL;
  const ssize_t result = fi_cq_readfrom(*this, &entry, 1, &source);
  entry.buf = host_view(entry.buf);
  if (result == 1) return Completion{entry, source};
  if (result == -FI_EAGAIN) return std::nullopt;
  if (result != -FI_EAVAIL) throw Failure("fi_cq_readfrom returned " + std::to_string(result));

  uint8_t data[256];
  fi_cq_err_entry error{.err_data = data, .err_data_size = sizeof data};
  const ssize_t errors = fi_cq_readerr(*this, &error, 0);
  if (errors == -FI_EAGAIN) return std::nullopt;  // another thread took it
  FI_CHECK(errors);
  return read_error(*this, error);
}

std::optional<Completion> Cq::poll() {
  if (kept_.empty()) return read();
  Completion oldest = std::move(kept_.front());
  kept_.pop_front();
  return oldest;
}

Completion Cq::next(std::chrono::milliseconds limit) {
  std::optional<Completion> completion;
  wait_until(
      "a completion", [&] { return (completion = poll()).has_value(); }, limit);
  return *completion;
}

Completion Cq::sleep_for_next(std::chrono::milliseconds limit) {
  if (!kept_.empty()) return next();
  const auto deadline = Clock::now() + scaled(limit);
  for (;;) {
    fi_cq_tagged_entry entry{};
    fi_addr_t source = FI_ADDR_NOTAVAIL;
    const ssize_t result = fi_cq_sreadfrom(*this, &entry, 1, &source, nullptr,
                                           static_cast<int>(scaled(limit).count()));
    if (Clock::now() >= deadline) throw Failure("timed out sleeping for a completion");
    if (result == 1) return {entry, source};
    if (result == -FI_EAVAIL) return next();
    if (result != -FI_EAGAIN && result != -FI_EINTR) FI_CHECK(result);
  }
}

Completion Cq::outcome(const void* context, std::chrono::milliseconds limit) {
  const auto wanted = [context](const Completion& each) { return each.op_context == context; };
  auto found = std::find_if(kept_.begin(), kept_.end(), wanted);
  if (found == kept_.end()) {
    const auto arrived = [&] {
      while (auto completion = read()) {
        if (wanted(kept_.emplace_back(std::move(*completion)))) return true;
      }
      return false;
    };
    wait_until("an operation's completion", arrived, limit);
    found = kept_.end() - 1;
  }
  Completion completion = std::move(*found);
  kept_.erase(found);
  return completion;
}

Completion Cq::wait(const void* context) { return succeeded(outcome(context)); }

void Cq::drain(size_t count) {
  while (count-- > 0) succeeded(next());
}

bool Cq::stays_empty(std::chrono::milliseconds time) {
  progress_for(time);
  if (auto completion = read()) kept_.push_back(std::move(*completion));
  return kept_.empty();
}

Counter::Counter(Domain& domain, fi_cntr_attr attr) {
  FI_CHECK(fi_cntr_open(domain, &attr, out(), this));
}

void Counter::reach(uint64_t count) const {
  wait_until("a counter", [&] { return value() >= count; });
}

Region::Region(Domain& domain, size_t size, uint64_t access, uint64_t flags)
    : bytes(size), virtual_addresses_((domain.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0) {
  static std::atomic<uint64_t> next_key = 1000;
  FI_CHECK(fi_mr_reg(domain, provider_view(bytes.data()), size, access, 0, next_key++, flags,
                     mr.out(), nullptr));
}

Remote Region::remote() const {
  return {virtual_addresses_ ? reinterpret_cast<uint64_t>(provider_view(bytes.data())) : 0,
          fi_mr_key(mr)};
}

}  // namespace fabtest
