#include "actors/system/relatives.hpp"

#include <unistd.h>

#include <charconv>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace feedline::sys {
namespace {

std::string read(pid_t pid, const char* file) {
  std::ostringstream text;
  text << std::ifstream("/proc/" + std::to_string(pid) + "/" + file).rdbuf();
  return text.str();
}

// The line is "PID (NAME) STATE PARENT ...", and the name may hold any character.
std::optional<pid_t> parent_of(pid_t pid) {
  const std::string line = read(pid, "stat");
  char state = 0;
  pid_t parent = 0;
  std::istringstream rest(line.substr(line.rfind(')') + 1));
  return rest >> state >> parent ? std::optional(parent) : std::nullopt;
}

}  // namespace

std::string Relative::command() const { return read(pid, "cmdline"); }

std::optional<std::string> Relative::variable(std::string_view name) const {
  const std::string prefix = std::string(name) + "=";
  std::istringstream entries(read(pid, "environ"));
  for (std::string entry; std::getline(entries, entry, '\0');) {
    if (entry.starts_with(prefix)) return entry.substr(prefix.size());
  }
  return std::nullopt;
}

std::vector<Relative> relatives() {
  const pid_t self = ::getpid();
  const pid_t own_parent = ::getppid();
  std::vector<Relative> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const std::string name = entry.path().filename();
    pid_t pid = 0;
    std::from_chars(name.data(), name.data() + name.size(), pid);
    if (pid == 0 || pid == self) continue;
    if (const auto parent = parent_of(pid); parent == own_parent || parent == self) {
      found.push_back({pid, parent == own_parent});
    }
  }
  return found;
}

}  // namespace feedline::sys
