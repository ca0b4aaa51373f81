// The smallest useful path, written from the contract in peer_api/ alone. See
// docs/internals/architecture.md.
//
// A channel is a Unix socket, so its bytes wait in the kernel's memory. Each side first sends a
// hello, and a hang-up is the channel's end. It waits for ever for a peer that is stopped.
#pragma once

#include <sys/epoll.h>

#include <charconv>
#include <list>

#include "core/os/unix_socket.hpp"
#include "peer_api/provider.hpp"

namespace netshm::memory {

/// An endpoint's name is a random number.
inline uint64_t number_of(const Address& name) { return load<uint64_t>(name.bytes().data()); }

struct Hello {
  uint64_t name;
  uint8_t context;
  PeerInfo info;
};

class MemoryChannel final : public Channel {
 public:
  MemoryChannel(Transport& owner, TransportHost& host, const Hello& hello, Descriptor socket)
      : Channel(owner), host_(host), hello_(hello), socket_(std::move(socket)) {}

  size_t write(Bytes head, Bytes body, WriteOptions /*options*/) noexcept override {
    size_t size = 0;
    for (full_ = false; !full_ && !(head.empty() && body.empty());) {
      const Bytes piece = body.first(std::min(body.size(), kLongestPacket - head.size()));
      full_ = !send(Packet::stream, head, piece);
      if (!full_) size += std::exchange(head, {}).size() + piece.size();
      body = body.subspan(piece.size());
    }
    return size;
  }

  void abort(int error, const char* cause) noexcept override {
    error_ = error;
    cause_ = cause;
    host_.request_poll(true);
  }

  void call(const unix_socket::Name& peer) {
    const bool called = ::connect(socket_.get(), peer.get(), peer.size) == 0 &&
                        unix_socket::same_user(socket_) && send(Packet::hello, bytes_of(hello_));
    if (!called) abort(FI_ECONNREFUSED, "nobody answers at its address");
  }

  /// Takes one packet. Returns whether there was any.
  bool receive() {
    if (cause_) return false;
    if (unread_.empty() && !read_packet()) return false;
    if (!unread_.empty()) unread_ = unread_.subspan(host_.received(*this, unread_));
    return true;
  }

  /// Returns whether the channel is over. The engine has then been told.
  bool report_end() {
    if (!cause_ || !session) return cause_;
    open_ ? host_.closed(*this, fate_, error_, cause_) : host_.refused(*this, error_, cause_);
    return true;
  }

  /// Has `epoll` tell of the next packet, and of room. Returns false if there is work already.
  bool arm(const Descriptor& epoll) {
    epoll_event wanted{.events = std::exchange(full_, false) ? EPOLLIN | EPOLLOUT : EPOLLIN};
    const int operation = std::exchange(watched_, true) ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    checked(epoll_ctl(epoll.get(), operation, socket_.get(), &wanted), "epoll_ctl");
    return !cause_ && unread_.empty();
  }

  bool say_goodbye() { return send(Packet::goodbye) || errno != EAGAIN; }

 private:
  enum class Packet : uint8_t { hello, stream, goodbye };  // its first byte
  static constexpr size_t kLongestPacket = 32 * kKiB;

  static iovec part(Bytes bytes) { return {const_cast<std::byte*>(bytes.data()), bytes.size()}; }

  bool send(Packet type, Bytes head = {}, Bytes body = {}) {
    std::array parts{part(bytes_of(type)), part(head), part(body)};
    const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    return !cause_ && sendmsg(socket_.get(), &message, MSG_NOSIGNAL) > 0;
  }

  /// The rest of a payload goes straight to its place, and whatever follows it to `unread_`.
  bool read_packet() {
    Packet type{};
    const MutableBytes place = open_ ? host_.landing_place(*this) : MutableBytes();
    std::array parts{part(bytes_of(type)), part(place), part(buffer_)};
    msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    const ssize_t size = recvmsg(socket_.get(), &message, 0);
    if (size < 0) return false;
    if (size == 0 || type == Packet::goodbye) {
      if (size > 0) fate_ = Fate::departed;
      abort(FI_ECONNRESET, size > 0 ? "it closed its endpoint" : "it hung up");
    } else if (!open_) {
      open(load<Hello>(buffer_.data()));
    } else {
      const size_t landed = std::min<size_t>(size - 1, place.size());
      if (landed > 0) host_.landed(*this, landed);
      unread_ = Bytes(buffer_).first(size - 1 - landed);
    }
    return true;
  }

  void open(const Hello& theirs) {
    if (!session) {
      const ContextAddress peer{Address(bytes_of(theirs.name)), theirs.context};
      if (!host_.admits(peer.address) || !succeeds([&] { host_.accepted(*this, peer); }))
        return abort(FI_ECONNREFUSED, "we turned it away");
      send(Packet::hello, bytes_of(hello_));
    }
    open_ = true;
    host_.opened(*this, theirs.info);
  }

  TransportHost& host_;
  const Hello hello_;
  const Descriptor socket_;
  bool open_ = false;
  bool watched_ = false;
  bool full_ = false;  // a write was cut short since the last arm()
  Fate fate_ = Fate::lost;
  int error_ = 0;
  const char* cause_ = nullptr;  // set once the channel is to end
  Bytes unread_;                 // of the buffer, which the engine has yet to take
  std::array<std::byte, kLongestPacket> buffer_{};
};

class MemoryTransport final : public Transport {
 public:
  MemoryTransport(const Hello& hello, const Secret& key)
      : Transport({.on_node = true, .completes_on_write = true}),
        hello_(hello),
        key_(key),
        listener_(unix_socket::listen_at(socket_name(hello.name, hello.context), SOCK_SEQPACKET)) {
    epoll_event callers{.events = EPOLLIN};
    checked(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, listener_.get(), &callers), "epoll_ctl");
  }

  void start(TransportHost& host) override { host_ = &host; }

  Channel* connect(const ContextAddress& peer, const char*& /*why_not*/) override {
    MemoryChannel& channel = add(unix_socket::make(SOCK_SEQPACKET));
    channel.call(unix_socket::Name(socket_name(number_of(peer.address), peer.context)));
    return &channel;
  }

  bool poll() override {
    Descriptor caller = unix_socket::accept_from(listener_);
    if (caller && unix_socket::same_user(caller)) add(std::move(caller));
    bool busy = false;
    for (MemoryChannel& channel : channels_) busy |= channel.receive();
    return channels_.remove_if([](MemoryChannel& channel) { return channel.report_end(); }) || busy;
  }

  Time arm() override {
    const auto is_armed = [this](MemoryChannel& channel) { return channel.arm(epoll_); };
    return std::ranges::all_of(channels_, is_armed) ? kNever : kAtOnce;
  }

  WaitFds wait_fds() const override { return {epoll_.get()}; }
  bool say_goodbye() override {
    return std::ranges::all_of(channels_, &MemoryChannel::say_goodbye);
  }

 private:
  /// Endpoints with different keys or protocols do not find each other.
  std::string socket_name(uint64_t name, uint8_t context) const {
    const Signature signature = key_.sign({bytes_of(name), bytes_of(kProtocolVersion)});
    return text("netshm-memory-{:x}-{}-{:x}", name, context, signature.words[0]);
  }

  MemoryChannel& add(Descriptor socket) {
    MemoryChannel& channel = channels_.emplace_back(*this, *host_, hello_, std::move(socket));
    channel.arm(epoll_);  // another thread may be asleep already
    host_->request_poll(false);
    return channel;
  }

  const Hello hello_;
  const Secret key_;
  const Descriptor listener_;
  const Descriptor epoll_ = make_epoll();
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
