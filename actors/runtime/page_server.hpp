#pragma once

#include <functional>
#include <memory>
#include <string>

#include "actors/system/tcp_address.hpp"

namespace feedline::runtime {

struct Page {
  unsigned status = 200;
  std::string text;
};
using Pages = std::function<Page(const std::string& path)>;

// Serves pages of plain text over HTTP, on a thread of its own, for as long as the result lives.
// Throws std::runtime_error if it cannot listen.
[[nodiscard]] std::shared_ptr<void> serve_pages(const sys::TcpAddress& address, Pages pages);

}  // namespace feedline::runtime
