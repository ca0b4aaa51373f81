// What the tests on the stand-in share. Each runs in one process, whose one thread drives all ends.
#pragma once

#include "fabtests/faults/scenes.hpp"
#include "fabtests/verbs/stand_in.hpp"

namespace fabtest {

using stand_in::fabric;
using stand_in::raise_event;

inline constexpr size_t kLongMessage = 200 * kKiB + 3;

enum class Link { kRoce, kInfiniBand };
enum class Way { kRead, kDatagrams };

// With the NICs nic1, nic2 and nic3. On RoCE they are 127.0.0.1 to 127.0.0.3.
inline void on_fabric(Link link, const std::function<void()>& body) {
  const Host host;
  run_alone([&] {
    host.enter();
    shell("ip address add 127.0.0.2/8 dev lo && ip address add 127.0.0.3/8 dev lo");
    for (const uint16_t i : {1, 2, 3}) {
      const std::string number = std::to_string(i);
      stand_in::Nic nic{.lid = link == Link::kRoce ? uint16_t{0} : i, .mac = i};
      nic.gids[0] = {"fe80::" + number};
      if (link == Link::kRoce) nic.gids[3] = {"::ffff:127.0.0." + number};
      fabric()->nics["nic" + number] = nic;
    }
    body();
  });
}

inline Config on_nic(const char* name, Config config = {}) {
  config.hints = [name, more = config.hints](fi_info& hints) {
    free(std::exchange(hints.domain_attr->name, name ? strdup(name) : nullptr));
    if (more) more(hints);
  };
  return config;
}

inline Way carry(Endpoint& from, Endpoint& to, const Bytes& out, Bytes& in) {
  static uint64_t tag = 1000;
  const uint64_t before = to.stats().net.direct_bytes;
  fill_pattern(in, 0);
  to.post_receive(in, ++tag);
  from.post_send(from.av.insert(to.name()), out, tag);
  from.cq.wait(&out);
  to.cq.wait(&in);
  EXPECT_TRUE(in == out);
  return to.stats().net.direct_bytes > before ? Way::kRead : Way::kDatagrams;
}

inline Way carry(Endpoint& from, Endpoint& to, size_t size = 100) {
  Bytes in(size);
  return carry(from, to, pattern(size, size), in);
}

struct TwoEnds {
  explicit TwoEnds(const Config& config = {})
      : one(on_nic("nic1", config)), two(on_nic("nic2", config)) {}

  void expect_every_way() {
    carry(one, two);
    carry(two, one);
    EXPECT_EQ(carry(one, two, kLongMessage), Way::kRead);
    EXPECT_EQ(carry(two, one, kLongMessage), Way::kRead);
  }

  Endpoint one;
  Endpoint two;
};

}  // namespace fabtest
