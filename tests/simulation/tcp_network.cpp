#include "tests/simulation/tcp_network.hpp"

#include "tests/simulation/world.hpp"

namespace netshm::test {
namespace {

constexpr Duration kRetransmissionTimeout = 200ms;
constexpr Duration kTimeBetweenCalls = 1s;
constexpr Duration kKernelPatience = 3s;
constexpr size_t kLongestChunk = 64 * kKiB;  // that arrives in one piece
constexpr size_t kSegment = 1448;

}  // namespace

/// The kernel's state for one end of a connection. Events that are under way share it.
struct SimulatedTcpPort::End : std::enable_shared_from_this<End> {
  struct Chunk {
    Datagram bytes;
    Time arrives;
  };

  End(SimulatedTcpPort& its_port, const Address& to)
      : world(its_port.world_), port(&its_port), local(its_port.address_), remote(to) {}

  Passage passage() const {
    return world.tcp.firewall ? world.tcp.firewall(local, remote) : Passage::forwarded;
  }
  void after(Duration delay, void (End::*step)()) {
    world.after(delay, [self = shared_from_this(), step] {
      if (self->port && self->error == 0) (self.get()->*step)();
    });
  }
  void fail(int why) {
    if (!port || error != 0) return;
    error = why;
    outbox.clear();
    port->wake_();
  }
  size_t room() const {
    const EndPointer other = peer.lock();
    const size_t used = in_flight + (other ? other->unread : 0);
    return is_connected ? world.tcp.buffer - std::min(used, world.tcp.buffer) : 0;
  }
  bool is_readable() const { return unread > 0 || error != 0; }

  /// Our call has reached the other host, or should have.
  void on_call_due() {
    if (is_connected) return;
    if (passage() == Passage::dropped || world.dice.percent(world.weather.loss / 4))
      return after(kTimeBetweenCalls, &End::on_call_due);
    auto& ports = world.tcp.ports_;
    const auto found = std::ranges::find(ports, remote, &SimulatedTcpPort::address_);
    if (found == ports.end() || passage() == Passage::rejected) return fail(ECONNREFUSED);
    // Two who call each other at once get one connection. The end of an older one is reset.
    EndPointer other = (*found)->end_for(local);
    if (other && other->is_connected) std::exchange(other, nullptr)->fail(ECONNRESET);
    if (!other) other = (*found)->add_end(local);
    peer = other;
    other->peer = weak_from_this();
    ++world.tcp.connections;
    other->on_connected();
    after(world.weather.delay, &End::on_connected);
  }
  void on_connected() {
    is_connected = true;
    port->wake_();
  }

  void send(Datagram bytes) {
    const Time now = world.now();
    port->link_free_at_ =
        std::max(port->link_free_at_, now) + time_on_link(bytes.size(), port->mbit_);
    Time arrives = port->link_free_at_ + world.weather.delay;
    condition.round_trip = arrives - now + world.weather.delay;
    condition.segments += bytes.size() / kSegment + 1;
    if (world.dice.percent(world.weather.loss)) {
      ++condition.losses;
      arrives += world.dice.one_in(8) ? kRetransmissionTimeout : condition.round_trip;
    }
    in_flight += bytes.size();
    if (outbox.empty()) after(arrives - now, &End::on_chunk_due);
    outbox.push_back({std::move(bytes), arrives});
  }
  void on_chunk_due() {
    const Time now = world.now();
    if (passage() == Passage::dropped) {
      if (now - outbox.front().arrives >= kKernelPatience) return fail(ETIMEDOUT);
      ++condition.losses;
      return after(kRetransmissionTimeout, &End::on_chunk_due);
    }
    const EndPointer other = peer.lock();
    if (passage() == Passage::rejected || !other || !other->port || other->error != 0)
      return fail(ECONNRESET);
    const size_t size = outbox.front().bytes.size();
    in_flight -= size;
    other->unread += size;
    other->inbox.push_back(std::move(outbox.front().bytes));
    outbox.pop_front();
    other->port->wake_();
    if (!outbox.empty()) after(std::max(outbox.front().arrives - now, 0ns), &End::on_chunk_due);
  }
  /// Its socket is closed, or its process has ended. What has left the host still arrives.
  void close() {
    port = nullptr;
    const EndPointer other = peer.lock();
    if (!other || error != 0 || passage() != Passage::forwarded) return;
    const Time last = world.now() + world.weather.delay + 10us;
    world.after(last - world.now(), [other, last, left = std::move(outbox)] {
      for (const Chunk& chunk : left) {
        if (chunk.arrives > last || other->error != 0) break;
        other->unread += chunk.bytes.size();
        other->inbox.push_back(chunk.bytes);
      }
      other->fail(ECONNRESET);
    });
  }

  World& world;
  SimulatedTcpPort* port;  // null once it is closed
  const Address local;
  const Address remote;
  std::weak_ptr<End> peer;
  bool is_connected = false;
  bool has_socket = false;
  int error = 0;
  std::deque<Chunk> outbox;
  size_t in_flight = 0;
  std::deque<Datagram> inbox;
  size_t unread = 0;
  size_t read_of_first = 0;
  net::TcpSocket::Condition condition;
  net::TcpLink* link = nullptr;
  bool awaits_room = false;
};

class SimulatedTcpPort::Socket final : public net::TcpSocket {
 public:
  explicit Socket(EndPointer end) : end_(std::move(end)) {
    route = {end_->remote};
    is_scarce = end_->world.tcp.is_scarce;
  }
  ~Socket() override {
    std::erase(end_->port->ends_, end_);
    end_->close();
  }

  ssize_t send(std::span<const iovec> parts) noexcept override {
    if (end_->error != 0) return -end_->error;
    const size_t size = std::min(size_of(parts), end_->room());
    Datagram chunk;
    size_t left = size;
    for (const iovec& part : parts) {
      for (Bytes bytes = bytes_at(part.iov_base, std::min(part.iov_len, left)); !bytes.empty();) {
        const size_t more = std::min(bytes.size(), kLongestChunk - chunk.size());
        chunk.resize(chunk.size() + more);
        copy_bytes(&chunk[chunk.size() - more], bytes.first(more));
        bytes = bytes.subspan(more);
        left -= more;
        if (left == 0 || chunk.size() == kLongestChunk) end_->send(std::exchange(chunk, {}));
      }
    }
    return static_cast<ssize_t>(size);
  }
  ssize_t receive(std::span<const iovec> parts) noexcept override {
    End& end = *end_;
    if (end.unread == 0) return -end.error;
    size_t size = std::min(size_of(parts), end.unread);
    if (end.world.tcp.cuts_reads && end.world.dice.one_in(2))
      size = 1 + end.world.dice.size_up_to(size - 1);
    const IoList room(parts);
    for (size_t done = 0; done < size;) {
      const Bytes next = Bytes(end.inbox.front()).subspan(end.read_of_first);
      const size_t more = std::min(next.size(), size - done);
      room.scatter(done, next.first(more));
      done += more;
      end.read_of_first = more == next.size() ? 0 : end.read_of_first + more;
      if (more == next.size()) end.inbox.pop_front();
    }
    end.unread -= size;
    if (const EndPointer other = end.peer.lock(); other && other->port && other->awaits_room)
      other->port->wake_();
    return static_cast<ssize_t>(size);
  }
  bool watch(net::TcpLink& link, bool await_room) noexcept override {
    end_->link = &link;
    end_->awaits_room = await_room;
    return true;
  }
  size_t in_flight() const noexcept override { return end_->in_flight; }
  Condition condition() const noexcept override {
    Condition result = end_->condition;
    result.shortest_round_trip = 2 * end_->world.weather.delay;
    result.rate = end_->port->mbit_ / 8000;
    return result;
  }

 private:
  const EndPointer end_;
};

void TcpNetwork::reset_all(bool both_ends) {
  for (const SimulatedTcpPort* port : ports_) {
    for (const auto& end : port->ends_) {
      const auto other = end->peer.lock();
      if (both_ends || !other || other->error == 0) end->fail(ECONNRESET);
    }
  }
}

SimulatedTcpPort::SimulatedTcpPort(World& world, const Address& address, double mbit,
                                   size_t capacity, std::function<void()> wake)
    : world_(world), address_(address), mbit_(mbit), capacity_(capacity), wake_(std::move(wake)) {
  world_.tcp.ports_.push_back(this);
}

SimulatedTcpPort::~SimulatedTcpPort() {
  std::erase(world_.tcp.ports_, this);
  for (const EndPointer& end : ends_) end->close();
}

SimulatedTcpPort::EndPointer SimulatedTcpPort::add_end(const Address& remote) {
  return ends_.emplace_back(std::make_shared<End>(*this, remote));
}

SimulatedTcpPort::EndPointer SimulatedTcpPort::end_for(const Address& remote) const {
  const auto found = std::ranges::find_if(
      ends_, [&](const EndPointer& end) { return end->error == 0 && end->remote == remote; });
  return found == ends_.end() ? nullptr : *found;
}

std::unique_ptr<net::TcpSocket> SimulatedTcpPort::socket_of(const EndPointer& end) {
  end->has_socket = true;
  const auto count = std::ranges::count(ends_, true, &End::has_socket);
  world_.tcp.most_sockets = std::max<size_t>(world_.tcp.most_sockets, count);
  return std::make_unique<Socket>(end);
}

std::unique_ptr<net::TcpSocket> SimulatedTcpPort::dial(const net::Route& route) {
  errno = EADDRNOTAVAIL;
  if (end_for(route.remote)) return nullptr;
  const EndPointer end = add_end(route.remote);
  end->after(world_.weather.delay, &End::on_call_due);
  return socket_of(end);
}

std::unique_ptr<net::TcpSocket> SimulatedTcpPort::accept() {
  errno = EAGAIN;
  for (const EndPointer& end : ends_) {
    if (!end->has_socket && end->is_readable()) return socket_of(end);
  }
  return nullptr;
}

std::span<const net::TcpPort::Event> SimulatedTcpPort::events() noexcept {
  events_.clear();
  bool has_callers = false;
  for (const EndPointer& end : ends_) {
    const bool writable = end->awaits_room && end->room() > 0;
    if (!end->is_readable() && !writable) continue;
    if (end->link) events_.push_back({end->link, end->is_readable(), writable});
    has_callers |= !end->has_socket;
  }
  if (has_callers && listening_) events_.push_back({nullptr, true, false});
  return events_;
}

}  // namespace netshm::test
