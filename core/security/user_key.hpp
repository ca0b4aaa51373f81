// The user's key: a private file that is made on first use. The `netshm` command uses this too,
// to carry the key to other hosts.
#pragma once

#include <string>

namespace netshm::user_key {

/// `netshm/key` in the user's configuration folder; empty if the user has no such folder.
std::string path();

// These return the key's text, and throw std::runtime_error with a cause that names the file.
std::string read(const std::string& path);
std::string read_or_create(const std::string& path);

/// The text of a new key.
std::string generate();

}  // namespace netshm::user_key
