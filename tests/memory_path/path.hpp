// The smallest useful path, written from the contract in peer_api/ alone. See docs/peers.md.
//
// A channel is two rings in shared memory, and a Unix socket. The caller sends the memory's file
// over the socket, and the other answers with a byte. After that a byte is a doorbell, and a
// hang-up is the channel's end. It has no fast paths, and waits for ever for a peer that is
// stopped.
#pragma once

#include <sys/eventfd.h>

#include <charconv>
#include <list>

#include "peer_api/provider.hpp"
#include "tests/memory_path/segment.hpp"

namespace netshm::memory {

/// An endpoint's name is a random number.
inline uint64_t number_of(const Address& name) { return load<uint64_t>(name.bytes().data()); }

class MemoryChannel final : public Channel {
 public:
  MemoryChannel(Transport& owner, TransportHost& host, const Hello& hello, Descriptor socket)
      : Channel(owner), host_(host), hello_(hello), socket_(std::move(socket)) {}

  size_t write(Bytes head, Bytes body, WriteOptions /*options*/) noexcept override {
    size_t size = ours_->outgoing.write(head);
    if (size == head.size()) size += ours_->outgoing.write(body);
    full_ = size < head.size() + body.size();
    if (size > 0) wake_if_asleep();
    return size;
  }

  void abort(int error, const char* cause) noexcept override {
    error_ = error;
    cause_ = cause;
    host_.unwatch(fd());
    host_.request_poll(true);
  }

  void wake_peer() noexcept override { send(fd(), "", 1, MSG_NOSIGNAL); }

  int fd() const { return socket_.get(); }

  void call(const unix_socket::Name& peer) {
    const Descriptor file = make_segment_file();
    map(file, 0);
    const bool called = ::connect(fd(), peer.get(), peer.size) == 0 &&
                        unix_socket::same_user(socket_) && FileMessage().send(socket_, file);
    if (!called) return abort(FI_ECONNREFUSED, "nobody answers at its address");
    host_.watch(fd());
  }

  /// The handshake happens here, so that it ends even while the application is away.
  void on_readable() {
    Descriptor file;
    const ssize_t size = FileMessage().receive(socket_, file);
    if (size < 0 && errno == EAGAIN) return;
    if (size <= 0) return abort(FI_ECONNRESET, "it hung up");
    if (open_) return;
    if (!ours_ && !answer(file)) return abort(FI_ECONNREFUSED, "we turned it away");
    open_ = true;
    host_.opened(*this, PeerInfo(theirs_->hello.info));
  }

  /// Returns whether any bytes came.
  bool deliver() {
    full_ = false;  // the engine writes again after this poll, if it has more
    if (!has_bytes()) return false;
    theirs_->outgoing.consume(host_.received(*this, theirs_->outgoing.unread()));
    wake_if_asleep();
    return true;
  }

  /// Returns whether the channel is over. The engine has then been told.
  bool report_end() {
    if (!cause_ || has_bytes()) return false;
    if (open_) {
      host_.closed(*this, theirs_->departed ? Fate::departed : Fate::lost, error_, cause_);
    } else if (session) {
      host_.refused(*this, error_, cause_);
    }
    return true;
  }

  /// Asks the peer for a doorbell. Returns false if there is work already.
  bool arm() {
    if (open_) ours_->asleep = true;
    return !cause_ && !has_bytes() && !(full_ && ours_->outgoing.room() > 0);
  }

  void say_goodbye() {
    if (ours_) ours_->departed = true;
  }

 private:
  void map(const Descriptor& file, size_t side) {
    mapping_ = Mapping(file, sizeof(Segment));
    Segment& segment = *static_cast<Segment*>(mapping_.data());
    ours_ = &segment[side];
    theirs_ = &segment[1 - side];
    ours_->hello = hello_;
  }

  bool answer(const Descriptor& file) {
    return succeeds([&] {
      if (lseek(file.get(), 0, SEEK_END) != sizeof(Segment)) throw Violation("not a segment");
      map(file, 1);
      const ContextAddress peer{Address(bytes_of(theirs_->hello.name)), theirs_->hello.context};
      if (!host_.admits(peer.address)) fail(FI_ECONNREFUSED, "there is no room for a caller");
      host_.accepted(*this, peer);
      wake_peer();
    });
  }

  /// What a peer wrote before it hung up still counts. After any other failure nothing does.
  bool has_bytes() const {
    return open_ && (!cause_ || error_ == FI_ECONNRESET) && !theirs_->outgoing.unread().empty();
  }

  void wake_if_asleep() {
    if (theirs_->asleep.exchange(false)) wake_peer();
  }

  TransportHost& host_;
  const Hello hello_;
  const Descriptor socket_;
  Mapping mapping_;
  Side* ours_ = nullptr;
  Side* theirs_ = nullptr;
  bool open_ = false;
  bool full_ = false;  // the last write was cut short
  int error_ = 0;
  const char* cause_ = nullptr;  // set once the channel is to end
};

class MemoryTransport final : public Transport {
 public:
  MemoryTransport(const Hello& hello, const Secret& key)
      : Transport({.on_node = true, .completes_on_write = true, .polls_for_free = true}),
        hello_(hello),
        key_(key),
        listener_(unix_socket::listen_at(socket_name(hello.name, hello.context), SOCK_STREAM)) {}

  void start(TransportHost& host) override {
    host_ = &host;
    host.watch(listener_.get());
  }

  Channel* connect(const ContextAddress& peer, const char*& /*why_not*/) override {
    MemoryChannel& channel = add(unix_socket::make(SOCK_STREAM));
    const unix_socket::Name name(socket_name(number_of(peer.address), peer.context));
    if (!succeeds([&] { channel.call(name); })) channel.abort(FI_ENOMEM, "we lack resources");
    return &channel;
  }

  bool poll() override {
    bool busy = false;
    for (MemoryChannel& channel : channels_) busy |= channel.deliver();
    return channels_.remove_if([](MemoryChannel& channel) { return channel.report_end(); }) || busy;
  }

  void on_event(int fd) override {
    if (fd == listener_.get()) succeeds([&] { accept(); });
    for (MemoryChannel& channel : channels_) {
      if (channel.fd() == fd) channel.on_readable();
    }
    eventfd_write(wake_up_.get(), 1);
  }

  Time arm() override {
    eventfd_t count = 0;
    eventfd_read(wake_up_.get(), &count);
    return std::ranges::all_of(channels_, &MemoryChannel::arm) ? kNever : kAtOnce;
  }

  int wait_fd() const override { return wake_up_.get(); }

  bool say_goodbye() override {
    for (MemoryChannel& channel : channels_) channel.say_goodbye();
    return true;
  }

 private:
  /// Endpoints with different keys or protocols do not find each other.
  std::string socket_name(uint64_t name, uint8_t context) const {
    const Signature signature = key_.sign({bytes_of(name), bytes_of(kProtocolVersion)});
    return text("netshm-memory-{:x}-{}-{:x}", name, context, signature.words[0]);
  }

  MemoryChannel& add(Descriptor socket) {
    return channels_.emplace_back(*this, *host_, hello_, std::move(socket));
  }

  void accept() {
    Descriptor socket = unix_socket::accept_from(listener_);
    if (socket && unix_socket::same_user(socket)) host_->watch(add(std::move(socket)).fd());
  }

  const Hello hello_;
  const Secret key_;
  const Descriptor listener_;
  const Descriptor wake_up_ = make_eventfd();
  TransportHost* host_ = nullptr;
  std::list<MemoryChannel> channels_;  // a list, since the engine points to them
};

class MemoryDomain final : public ProviderDomain, AddressFormat {
 public:
  const AddressFormat& format() const override { return *this; }

  std::unique_ptr<ProviderEndpoint> open(const EndpointConfig& config) override {
    const Address name = config.name.empty() ? Address(bytes_of(random_word())) : config.name;
    std::vector<std::unique_ptr<Transport>> transports;
    for (size_t context = 0; context < config.contexts; ++context) {
      const Hello hello{
          number_of(name), uint8_t(context), {config.incarnation, config.inject_size}};
      transports.push_back(std::make_unique<MemoryTransport>(hello, config.key));
    }
    return std::make_unique<ProviderEndpoint>(name, std::move(transports));
  }

 private:
  size_t length() const override { return sizeof(uint64_t); }
  std::optional<Address> parse(const void* raw, size_t limit) const override {
    if (limit < length()) return {};
    return Address(bytes_at(raw, length()));
  }
  Address resolve(const char* node, const char* /*service*/) const override {
    const std::string_view digits = node ? node : "";
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
    if (error != std::errc() || end != digits.end()) fail(FI_ENODATA, "a node must be a number");
    return Address(bytes_of(number));
  }
  std::string to_text(const Address& name) const override { return text("{}", number_of(name)); }
};

class MemoryProvider final : public Provider {
 public:
  InjectRange inject_range(const Settings& /*settings*/) const override {
    return {.usual = 4 * kKiB, .ceiling = limits::kInjectSize};
  }
  std::unique_ptr<ProviderDomain> open(const fi_info& /*info*/,
                                       const Settings& /*settings*/) const override {
    return std::make_unique<MemoryDomain>();
  }
};

}  // namespace netshm::memory
