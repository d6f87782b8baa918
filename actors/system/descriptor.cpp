#include "actors/system/descriptor.hpp"

#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>

namespace feedline::sys {

void throw_errno(std::string_view action) {
  const int code = errno;
  throw std::system_error(code, std::generic_category(), std::string(action));
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) ::close(fd_);
}

}  // namespace feedline::sys
