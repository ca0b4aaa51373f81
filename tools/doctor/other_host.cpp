#include "tools/doctor/other_host.hpp"

#include <fmt/format.h>
#include <rdma/fi_errno.h>
#include <sys/socket.h>

#include <algorithm>

#include "core/settings/spellings.hpp"
#include "tools/bench/endpoint.hpp"
#include "tools/bench/pattern.hpp"
#include "tools/doctor/path_probe.hpp"
#include "tools/support/error.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

constexpr const char* kDoctorProtocol = "netshm-doctor 1";
constexpr size_t kTrialBytes = 1 << 20;
constexpr size_t kSmallestPacket = 576;
constexpr int kTrialSeconds = 3;

/// A fact of each side.
struct Both {
  std::string here;
  std::string there;

  bool agree() const { return here == there; }
  std::string str() const {
    return agree() ? here + " on both"
                   : fmt::format("{} here, and {} there", here, escape_controls(there));
  }
};

class Visit {
 public:
  explicit Visit(Fd connection) : channel_(std::move(connection)) {
    const timeval patience{.tv_sec = 30};
    setsockopt(channel_.socket().get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  }

  /// Adds to `findings`, up to the first failure that makes the rest pointless.
  void examine(Findings& findings) {
    if (!share(kDoctorProtocol).agree()) {
      throw std::runtime_error("the other side is not this version of netshm doctor");
    }
    const Info entry = get_info(rdm_hints("net;^shm").get());
    if (!share(entry ? "yes" : "no").agree() || !entry) {
      findings.push_back(Finding::failure(
          "other host", entry ? "it has no net entry" : "this host has no net entry",
          "netshm doctor   (on that host)"));
      return;
    }
    const std::string interface = entry->domain_attr->name;
    Domain domain(Rank({.contender = {.provider = "net"}, .ranks = 2},
                       {Site{.interface = interface}}, channel_),
                  {});
    const Findings facts{versions(domain.info()), addresses(domain.info())};
    findings.insert(findings.end(), facts.begin(), facts.end());
    const auto failed = [](const Finding& fact) { return fact.level == Finding::Level::kFailure; };
    if (std::ranges::any_of(facts, failed)) return;

    exchange_messages(domain, probe_path(domain.info(), findings), findings);
  }

 private:
  /// It calls `idle` while it waits.
  Both share(const std::string& mine, const Rank::Idle& idle = {}) const {
    channel_.send(Frame::Kind::kGather, mine);
    const auto deadline = after(Seconds(4 * kTrialSeconds));
    while (idle && Clock::now() < deadline &&
           !channel_.socket().readable_by(after(Seconds(0.001)))) {
      idle();
    }
    const auto theirs = channel_.receive();
    if (!theirs) throw std::runtime_error("the other side has gone, or does not answer");
    return {mine, theirs->body};
  }

  Finding versions(const fi_info& entry) const {
    const Both protocols = share(fmt::to_string(entry.ep_attr->protocol_version));
    const Both releases = share(NETSHM_VERSION);
    const std::string fact = fmt::format("protocol {}; netshm {}; libfabric {}", protocols.str(),
                                         releases.str(), share(format_version(fi_version())).str());
    if (protocols.agree()) return Finding::ok("versions", fact);
    return Finding::failure("versions", fact, "install the same netshm on both");
  }

  Finding addresses(const fi_info& entry) const {
    const Both formats = share(fi_tostr(&entry.addr_format, FI_TYPE_ADDR_FORMAT));
    const std::string fact =
        share(fmt::format("{} ({})", entry.domain_attr->name, entry.fabric_attr->name)).str();
    if (formats.agree()) return Finding::ok("interfaces", fact);
    return Finding::failure("interfaces", fmt::format("{}: {}", fact, formats.str()),
                            "set FI_NET_IFACE to a subnet that both are on");
  }

  /// Tries both protocols without netshm. Returns whether plain datagrams pass.
  bool probe_path(const fi_info& entry, Findings& findings) const {
    if (entry.addr_format != FI_SOCKADDR_IN && entry.addr_format != FI_SOCKADDR_IN6) return false;
    const PathProbe probe({static_cast<const char*>(entry.src_addr), entry.src_addrlen});
    const std::string peer = share(probe.address()).there;
    const std::optional<Finding> packets = mtu(entry, probe, peer);
    if (packets) findings.push_back(*packets);
    const Both calls = share(probe.connects_to(peer) ? "yes" : "no");
    findings.push_back(protocols(packets.has_value(), calls.here == "yes" || calls.there == "yes"));
    return packets.has_value();
  }

  Finding protocols(bool udp_passes, bool tcp_passes) const {
    constexpr const char* kTopic = "protocols";
    const std::optional<bool> wish = parse_switch(setting_text("FI_NET_TCP"));
    const Both setting = share(!wish ? "auto" : *wish ? "yes" : "no");
    const auto either_says = [&](const char* word) {
      return setting.here == word || setting.there == word;
    };
    if (either_says("no") || either_says("yes")) {
      return Finding::ok(kTopic, fmt::format("everything takes {}, as FI_NET_TCP is {}",
                                             either_says("no") ? "UDP" : "TCP", setting.str()));
    }
    if (udp_passes && tcp_passes)
      return Finding::ok(kTopic, "short messages take UDP, and bulk takes TCP if the path is fast");
    if (udp_passes) {
      return Finding::warning(kTopic, "TCP does not pass, so bulk takes UDP, which is slower",
                              "let TCP through the firewalls, at the same ports as UDP");
    }
    return Finding::warning(
        kTopic,
        tcp_passes ? "UDP does not pass, so everything takes TCP" : "neither UDP nor TCP passes",
        "let UDP through the firewalls");
  }

  /// Nothing if no plain datagram gets through.
  std::optional<Finding> mtu(const fi_info& entry, const PathProbe& probe,
                             const std::string& peer) const {
    const size_t ours = probe.mtu_of(entry.domain_attr->name);
    const Both mtus = share(fmt::to_string(ours));
    const auto passes = [&](size_t size) {
      probe.send(peer, size);
      share("sent");
      const Both arrived = share(probe.arrives(size) ? "yes" : "no");
      return arrived.agree() && arrived.here == "yes";
    };
    if (!passes(kSmallestPacket)) return {};

    const size_t most =
        std::max(kSmallestPacket, std::min(ours, parse_number<size_t>(mtus.there).value_or(0)));
    size_t fits = passes(most) ? most : kSmallestPacket;
    for (size_t too_large = most; too_large - fits > 1;) {
      const size_t middle = (fits + too_large) / 2;
      (passes(middle) ? fits : too_large) = middle;
    }
    const std::string fact = fmt::format("{}; packets of up to {} bytes pass", mtus.str(), fits);
    if (fits == most && mtus.agree()) return Finding::ok("MTU", fact);
    return Finding::warning("MTU", fact, "give both interfaces, and every hop, the same MTU");
  }

  void exchange_messages(Domain& domain, bool datagrams_pass, Findings& findings) const {
    Endpoint endpoint(domain, {.memory = 2 * kTrialBytes});
    const Both names = share(endpoint.address());
    if (names.there.size() != names.here.size()) throw std::runtime_error("a malformed address");
    const Both keys = share(environment("FI_NET_AUTH_KEY").empty() ? "none" : "one is set");
    const std::string setting = environment("FI_NET_ENCRYPT");
    const Both encryption = share(setting.empty() ? "unset" : setting);
    const int error = trial(endpoint, domain.insert(names.there));
    const Both outcome = share(fi_strerror(error), [&] { fi_cq_read(endpoint.cq(), nullptr, 0); });

    const std::string refusal = fi_strerror(FI_EACCES);
    if (error == 0 && outcome.agree()) {
      findings.push_back(Finding::ok("key", keys.here == "none" ? keys.str() : "the same on both"));
      findings.push_back(Finding::ok("reachability", "verified messages arrive both ways"));
    } else if (keys.agree() && !encryption.agree() && outcome.here == refusal) {
      findings.push_back(Finding::failure("key", "FI_NET_ENCRYPT is " + encryption.str(),
                                          "give both the same FI_NET_ENCRYPT and FI_NET_AUTH_KEY"));
    } else if (!keys.agree() || outcome.here == refusal || outcome.there == refusal) {
      findings.push_back(Finding::failure("key", keys.agree() ? "the keys differ" : keys.str(),
                                          "give both the same FI_NET_AUTH_KEY"));
    } else {
      findings.push_back(Finding::failure(
          "reachability", "messages do not arrive: " + outcome.str(),
          datagrams_pass ? "FI_LOG_LEVEL=warn on both   (plain UDP does pass)"
                         : "let UDP through the firewalls, or choose a network with FI_NET_IFACE"));
    }
  }

  /// Sends a message and receives one. Returns the first error.
  static int trial(Endpoint& endpoint, fi_addr_t peer) {
    const std::span out(endpoint.memory(), kTrialBytes);
    const std::span in(endpoint.memory() + kTrialBytes, kTrialBytes);
    fill_pattern(out, 1);
    endpoint.receive(in.data(), in.size(), 0);
    endpoint.send(peer, out.data(), out.size(), 0);
    const auto deadline = after(Seconds(kTrialSeconds));
    for (int completed = 0; completed < 2; sched_yield()) {
      fi_cq_err_entry entry{};
      const ssize_t result = fi_cq_read(endpoint.cq(), &entry, 1);
      if (result == -FI_EAVAIL && fi_cq_readerr(endpoint.cq(), &entry, 0) > 0) return entry.err;
      if (result > 0) ++completed;
      if (result <= 0 && Clock::now() > deadline) return FI_ETIMEDOUT;
    }
    check_pattern(in, 1);
    return 0;
  }

  Channel channel_;
};

}  // namespace

Findings examine_other_host(Fd connection) {
  Findings findings;
  try {
    Visit(std::move(connection)).examine(findings);
  } catch (const std::exception& error) {
    findings.push_back(Finding::failure("other host", error.what(),
                                        "run netshm doctor --listen there, and see what it says"));
  }
  return findings;
}

}  // namespace netshm::tool
