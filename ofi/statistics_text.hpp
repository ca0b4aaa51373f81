// An endpoint's statistics as a line of NAME=VALUE fields, for the log and the `netshm` command.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "engine/context.hpp"

namespace netshm {

/// An enabled endpoint, as the command sees it.
struct InspectedEndpoint {
  const char* entry;
  std::string address;
  std::string domain;
  const Settings& settings;
  std::span<const std::unique_ptr<Context>> contexts;
  Time enabled_at = Clock::now();
};

std::string heading_of(const InspectedEndpoint& endpoint, size_t context);
/// The caller holds the context's lock.
std::string statistics_line(const InspectedEndpoint& endpoint, size_t context);

}  // namespace netshm
