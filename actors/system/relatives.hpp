#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace feedline::sys {

// Another process, as far as /proc shows it. One that has ended or is hidden has no command.
struct Relative {
  // Its words, each followed by a null character.
  std::string command() const;

  // As it was when the process started.
  std::optional<std::string> variable(std::string_view name) const;

  pid_t pid = 0;
  bool is_sibling = false;  // If not, it is a child.
};

// This process's children and its parent's other children.
std::vector<Relative> relatives();

}  // namespace feedline::sys
