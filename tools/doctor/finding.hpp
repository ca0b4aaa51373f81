// What one check of `netshm doctor` found.
#pragma once

#include <string>
#include <vector>

namespace netshm::tool {

struct Finding {
  enum class Level {
    kOk,
    kWarning,  ///< netshm works, but more slowly, or only when asked for by name
    kFailure,
  };

  static Finding ok(std::string topic, std::string fact) {
    return {Level::kOk, std::move(topic), std::move(fact)};
  }
  static Finding warning(std::string topic, std::string fact, std::string remedy) {
    return {Level::kWarning, std::move(topic), std::move(fact), std::move(remedy)};
  }
  static Finding failure(std::string topic, std::string fact, std::string remedy) {
    return {Level::kFailure, std::move(topic), std::move(fact), std::move(remedy)};
  }

  Level level;
  std::string topic;
  std::string fact;
  std::string remedy;
};

using Findings = std::vector<Finding>;

}  // namespace netshm::tool
