// `netshm bench`, from the words of its command line to its output.
#pragma once

#include <string>
#include <vector>

#include "tools/bench/options.hpp"
#include "tools/support/error.hpp"

namespace netshm::tool {

struct BenchArguments {
  std::vector<std::string> contenders{"net;shm"};
  std::vector<std::string> tests{"latency", "rate", "bandwidth"};
  std::vector<std::string> operations{"tagged"};
  std::vector<std::string> sizes;
  std::vector<std::string> namespaces;
  std::vector<std::string> interfaces;
  std::vector<int> cores;
  size_t count = 0;
  size_t window = 64;
  int rounds = 5;
  double seconds = 0.05;
  double extension = 0;
  double timeout = 30;
  bool verify = false;
  bool quiet = false;
  std::string listen;
  std::string connect;
  std::string from;  ///< stored results, to show in place of a run
  std::string format = "table";
  std::string json_file;
  std::string svg_file;
};

Exit bench(const BenchArguments& arguments);

}  // namespace netshm::tool
