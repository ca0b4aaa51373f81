// Values as people type them. The `netshm` command uses this too, so that it reads a setting as
// the provider does.
#pragma once

#include <chrono>
#include <initializer_list>
#include <optional>
#include <string_view>

namespace netshm {

std::string_view trimmed(std::string_view value);
/// Trims, and removes a pair of quotes around the value, which an environment file may have kept.
std::string_view unquoted(std::string_view value);
/// An environment variable's value, unquoted. It is empty if there is none.
std::string_view setting_text(const char* variable);

/// Ignores the case of letters.
bool is_one_of(std::string_view word, std::initializer_list<std::string_view> spellings);
/// Whether the list has more than commas and spaces.
bool has_items(std::string_view list);

// These take the usual spellings, with spaces around them, and return nothing for any other text.
std::optional<bool> parse_switch(std::string_view value);  // yes, OFF, 1
std::optional<size_t> parse_size(std::string_view value);  // 4096, 64K, 1.5 MiB
std::optional<std::chrono::nanoseconds> parse_duration(std::string_view value);  // 60, 200ms, 2min

}  // namespace netshm
