#include "tools/bench/server.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <list>

#include "tools/bench/channel.hpp"
#include "tools/bench/rank.hpp"

namespace netshm::tool {
namespace {

/// A rank does not look at its stream while it measures, so we watch for a client that has gone.
class ServedRank {
 public:
  ServedRank(Fd socket, const Sites& sites)
      : client_(std::move(socket)), process_([&] { return run(sites); }) {}

  bool finished() {
    pollfd gone{.fd = client_.socket().get(), .events = POLLRDHUP};
    const bool abandoned = poll(&gone, 1, 0) > 0;
    return process_.wait(after(Seconds(abandoned ? 1 : 0))) || abandoned;
  }

 private:
  int run(const Sites& sites) const {
    try {
      const auto setup = client_.receive();
      return setup ? rank_main(Assignment::decode(setup->body), sites, client_.socket()) : 0;
    } catch (const std::exception& error) {
      client_.send(Frame::Kind::kFailed, error.what());
      return 1;
    }
  }

  Channel client_;
  Child process_;
};

}  // namespace

void serve_ranks(const std::string& address, const Sites& sites) {
  const Fd listener = tcp_listen(address);
  std::list<ServedRank> ranks;
  for (;;) {
    if (listener.readable_by(after(Seconds(0.5)))) {
      const int socket = accept(listener.get(), nullptr, nullptr);
      if (socket >= 0) ranks.emplace_back(Fd(socket, "accept"), sites);
    }
    ranks.remove_if([](ServedRank& rank) { return rank.finished(); });
  }
}

}  // namespace netshm::tool
