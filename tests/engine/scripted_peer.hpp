// A context whose one peer is the test. It plays the path too: it hands the context frames, and
// reads those that the context writes.
#pragma once

#include <gtest/gtest.h>

#include <deque>

#include "prov_shm/names.hpp"
#include "tests/simulation/thread.hpp"
#include "tests/support/bench.hpp"

namespace netshm::test {

constexpr PathTraits kRings{.on_node = true, .completes_on_write = true, .polls_for_free = true};
constexpr PathTraits kDatagrams{.acknowledges_delivery = true};
constexpr PathTraits kKernelStream{};

/// A frame as it is in the stream. The payload is text, so that a failure is easy to read.
struct WireFrame {
  Kind kind = Kind::tagged;
  uint8_t flags = 0;
  uint64_t tag = 0;
  uint64_t data = 0;
  std::string payload;
  RequestHeader request{};
  std::optional<fi_rma_iov> range;

  std::string encode() const {
    const Frame frame{kind, flags, range.has_value(), 0, uint32_t(payload.size()), tag, data};
    const auto text_of = [](const auto& value) {
      return std::string(reinterpret_cast<const char*>(&value), sizeof value);
    };
    return text_of(frame) + (flags & Frame::kHasId ? text_of(request) : "") +
           (range ? text_of(*range) : "") + payload;
  }
  /// Request ids are the context's to choose, so they are not compared.
  std::string summary() const {
    return text("kind {}, flags {:#x}, tag {}, data {}, payload '{}'", int(kind), flags, tag, data,
                payload);
  }
};

inline Bytes bytes_in(std::string_view text) { return bytes_at(text.data(), text.size()); }
inline MutableBytes room_in(std::string& text) { return std::as_writable_bytes(std::span(text)); }

class ScriptedPath final : public Transport, public Channel {
 public:
  explicit ScriptedPath(PathTraits path)
      : Transport(path), Channel(static_cast<Transport&>(*this)) {}

  size_t write(Bytes head, Bytes body, WriteOptions how) noexcept override {
    const size_t before = written.size();
    for (const Bytes part : {head, body}) {
      const size_t size = std::min(part.size(), room);
      written.append(reinterpret_cast<const char*>(part.data()), size);
      room -= size;
    }
    options = how;
    return written.size() - before;
  }
  bool write_short(uint64_t first, uint64_t second, uint64_t third, const void* payload,
                   bool awaited) noexcept override {
    const std::array head{first, second, third};
    const Bytes body = bytes_at(payload, first >> 32);
    return sizeof head + body.size() <= room && write(bytes_of(head), body, {.awaited = awaited});
  }
  bool prefers_eager(size_t /*size*/) noexcept override { return likes_eager; }
  void flush(Flush when) noexcept override { flushed_as = when; }
  size_t unsent() const noexcept override { return unsent_bytes; }
  void ask_for_acknowledgement() noexcept override { ++asked_for_acknowledgement; }
  void end_zero_copy() override {
    if (lacks_memory) throw std::bad_alloc();
  }
  void abort(int error, const char* /*cause*/) noexcept override { aborted_with = error; }

  void start(TransportHost& engine) override { host = &engine; }
  Channel* connect(const ContextAddress&, const char*&) override { return this; }
  bool poll() override {
    if (event) std::exchange(event, {})();
    return true;
  }
  Time arm() override { return kNever; }
  WaitFds wait_fds() const override { return {0}; }
  bool say_goodbye() override { return true; }

  TransportHost* host = nullptr;
  std::function<void()> event;  // for the next poll
  size_t room = SIZE_MAX;
  size_t unsent_bytes = 0;
  int asked_for_acknowledgement = 0;
  bool lacks_memory = false;
  bool likes_eager = false;
  std::string written;
  WriteOptions options;  // of the last write
  Flush flushed_as = Flush::now;
  int aborted_with = 0;
};

class ScriptedPeer {
 public:
  /// The channel is open, and each side has granted the other credit, unless that is `credit`less.
  explicit ScriptedPeer(PathTraits traits, Credit credit = {kMiB, kMiB}, ContextConfig config = {})
      : path(traits), rig(bench, config, [this](const Completion& entry, const Failure* failure) {
          completions.push_back({entry, failure ? failure->error : 0});
        }) {
    const Address name = shm::NameFormat::name_for({});
    bench.insert(name);
    rig.ctx.start(bench.av, {&path}, thread_);
    in_poll([&](TransportHost& host) {
      host.accepted(path, {name});
      host.opened(path, {.incarnation = 1});
    });
    EXPECT_EQ(next_frame().kind, Kind::credit);
    acknowledge();
    if (credit != Credit{}) grant(credit);
  }
  ~ScriptedPeer() {
    if (!path.session) return;
    in_poll([&](TransportHost& host) { host.closed(path, Fate::departed, FI_ECONNRESET, ""); });
  }

  // What the application does.

  int send(std::string_view payload, uint64_t tag, uint64_t flags = 0, void* context = nullptr) {
    const iovec part{const_cast<char*>(payload.data()), payload.size()};
    return rig.ctx.submit({.kind = Kind::tagged,
                           .completion = {context, flags},
                           .address = 0,
                           .data = {&part, 1},
                           .tag = tag});
  }
  /// The same by the fast path, which knows the route only after a first send().
  bool send_short(std::string_view payload, uint64_t tag, uint64_t flags = 0) {
    const Frame frame{.kind = Kind::tagged, .length = uint32_t(payload.size()), .tag = tag};
    return rig.ctx.send_short(0, frame, payload.data(), {nullptr, flags});
  }
  void post(std::string& buffer, uint64_t tag) {
    ASSERT_EQ(rig.post(room_in(buffer), tag, &buffer), 0);
  }

  // What the peer and the path do.

  void in_poll(const std::function<void(TransportHost&)>& event) {
    path.event = [&] { event(*path.host); };
    const Lock::Guard guard(rig.ctx.lock());
    path.host->request_poll(false);
    rig.ctx.poll();
  }
  void receive(std::string_view bytes) {
    in_poll([&](TransportHost& host) {
      EXPECT_EQ(host.received(path, bytes_in(bytes)), bytes.size());
    });
  }
  void receive(const WireFrame& frame) { receive(frame.encode()); }
  void grant(Credit credit) {
    receive({.kind = Kind::credit, .tag = credit.packed(), .data = uint64_t(credit.bytes)});
  }
  /// All that was written.
  void acknowledge() {
    if (path.traits.completes_on_write) return;
    in_poll([&](TransportHost& host) { host.acknowledged(path, path.written.size()); });
  }
  void lose() {
    in_poll(
        [&](TransportHost& host) { host.closed(path, Fate::lost, FI_ETIMEDOUT, "it is silent"); });
  }

  // What the test expects.

  WireFrame next_frame() {
    const std::string_view rest = std::string_view(path.written).substr(read_);
    insist(rest.size() >= sizeof(Frame), "the context has written no further frame");
    const auto frame = load<Frame>(rest.data());
    const size_t head = frame.flags & Frame::kInline ? sizeof frame : head_size(frame);
    insist(rest.size() >= head + frame.length, "the context has written only part of a frame");
    WireFrame result{frame.kind, frame.flags, frame.tag, frame.data,
                     std::string(rest.substr(head, frame.length))};
    if (frame.flags & Frame::kHasId) result.request = load<RequestHeader>(&rest[sizeof frame]);
    read_ += head + frame.length;
    return result;
  }
  WireFrame expect(const WireFrame& expected) {
    WireFrame frame = next_frame();
    EXPECT_EQ(frame.summary(), expected.summary());
    return frame;
  }
  bool has_written_more() const { return read_ < path.written.size(); }
  /// The errors of the completions since the last call, with 0 for a success.
  std::vector<int> outcomes() {
    std::vector<int> errors;
    for (const auto& [entry, error] : std::exchange(completions, {})) errors.push_back(error);
    return errors;
  }

  Time now = Clock::now();  // the context's, which only a test moves

 private:
  const shm::NameFormat format_;
  SimulatedThread thread_{[this] { return now; }};
  size_t read_ = 0;

 public:
  std::vector<std::pair<Completion, int>> completions;
  Bench bench{format_};
  ScriptedPath path;
  Rig rig;
};

using Outcomes = std::vector<int>;

}  // namespace netshm::test
