#include "tools/monitor/hosts.hpp"

#include <fmt/format.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <future>
#include <memory>
#include <set>
#include <thread>

#include "core/monitor/identity.hpp"
#include "core/settings/spellings.hpp"
#include "tools/support/posix.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

using Hosts = std::vector<std::string>;

constexpr size_t kMostHosts = 1 << 17;

void expand_ranges(const std::string& item, Hosts& hosts) {
  const size_t open = item.find('[');
  const size_t close = item.find(']', open);
  if (close == std::string::npos) return hosts.push_back(item.substr(0, item.find(':')));
  for (const std::string& range : split(item.substr(open + 1, close - open - 1), ',')) {
    const std::string from = range.substr(0, range.find('-'));
    const auto first = parse_number<size_t>(from);
    const auto last = parse_number<uint32_t>(range.substr(range.find('-') + 1));
    if (!first || !last) return hosts.push_back(item);
    for (size_t i = *first; i <= *last && hosts.size() < kMostHosts; ++i) {
      expand_ranges(
          fmt::format("{}{:0{}}{}", item.substr(0, open), i, from.size(), item.substr(close + 1)),
          hosts);
    }
  }
}

/// Each line begins with a host.
Hosts hosts_in_file(const std::string& file) {
  Hosts hosts;
  for (const std::string& line : lines_without_comments(file))
    hosts.push_back(line.substr(0, line.find_first_of(" \t\r:#")));
  return hosts;
}

Hosts hosts_in_options(const Command& words) {
  Hosts hosts;
  bool after_launcher = false;
  for (size_t i = 0; i + 1 < words.size(); ++i) {
    const std::string program = std::filesystem::path(words[i]).stem();
    after_launcher |= is_one_of(program, {"mpirun", "mpiexec", "orterun", "oshrun", "srun"});
    if (!after_launcher || !words[i].starts_with('-')) continue;
    const std::string option = words[i].substr(words[i].starts_with("--") ? 2 : 1);
    Hosts named;
    if (option == "H" || option == "w" || is_one_of(option, {"host", "hosts", "nodelist"}))
      named = expand_host_list(words[i + 1]);
    // The program's own options may have these letters too.
    if (option.size() == 1 && !hosts.empty() && option != "H") continue;
    if (option == "f" || is_one_of(option, {"hostfile", "machinefile", "machine"}))
      named = hosts_in_file(words[i + 1]);
    hosts.insert(hosts.end(), named.begin(), named.end());
  }
  return hosts;
}

Hosts hosts_of_batch_job() {
  for (const char* list : {"SLURM_JOB_NODELIST", "LSB_HOSTS"}) {
    if (getenv(list)) return expand_host_list(environment(list));
  }
  for (const char* file :
       {"HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE", "PBS_NODEFILE", "PE_HOSTFILE"}) {
    if (getenv(file)) return hosts_in_file(environment(file));
  }
  return {};
}

std::string ask_resolver(const std::string& number) {
  const addrinfo numeric{.ai_flags = AI_NUMERICHOST};
  addrinfo* found = nullptr;
  if (getaddrinfo(number.c_str(), nullptr, &numeric, &found) != 0) return number;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  std::array<char, NI_MAXHOST> name{};
  const int error = getnameinfo(found->ai_addr, found->ai_addrlen, name.data(), name.size(),
                                nullptr, 0, NI_NAMEREQD);
  return error == 0 ? escape_controls(name.data()) : number;
}

}  // namespace

Hosts expand_host_list(std::string_view list) {
  Hosts hosts;
  std::string item;
  bool in_brackets = false;
  for (const char letter : std::string(list) + "],") {
    if (letter == ']' && !in_brackets) continue;
    if (letter == '[' || letter == ']') in_brackets = letter == '[';
    if (in_brackets || (letter != ',' && letter != ' ')) {
      item += letter;
    } else if (!item.empty()) {
      expand_ranges(std::exchange(item, ""), hosts);
    }
  }
  return hosts;
}

Hosts hosts_of_job(const Command& command) {
  // A script may compute them.
  const auto is_name = [](const std::string& host) {
    return std::ranges::all_of(host, [](unsigned char letter) {
      return std::isalnum(letter) || letter == '.' || letter == '-' || letter == '_';
    });
  };
  Hosts hosts = hosts_in_options(words_within(command));
  if (hosts.empty() || !std::ranges::all_of(hosts, is_name)) hosts = hosts_of_batch_job();
  std::set<std::string> seen;
  std::erase_if(hosts, [&](const std::string& host) { return !seen.insert(host).second; });
  return hosts;
}

std::string host_in(const std::string& address) {
  if (!address.starts_with("fi_sockaddr_in")) return address;
  std::string host = address.substr(0, address.rfind(':')).substr(address.find(':') + 1);
  std::erase_if(host, [](char letter) { return letter == '/' || letter == '[' || letter == ']'; });
  return host;
}

std::string name_of_host(const std::string& number) {
  // The job's signals wait meanwhile, so a resolver that is slow once is asked no more.
  static bool is_slow = false;
  if (is_slow) return number;
  std::packaged_task<std::string(const std::string&)> question(ask_resolver);
  std::future<std::string> answer = question.get_future();
  std::thread(std::move(question), number).detach();
  is_slow = answer.wait_for(Seconds(0.5)) != std::future_status::ready;
  return is_slow ? number : answer.get();
}

std::string short_name(const std::string& host) {
  const std::string name = host == "localhost" ? host_name() : host;
  const bool is_number = name.find_first_not_of("0123456789.") == std::string::npos;
  return is_number ? name : lower_case(name.substr(0, name.find('.')));
}

}  // namespace netshm::tool
