#pragma once

#include <functional>
#include <memory>
#include <string>

#include "actors/system/tcp_address.hpp"

namespace feedline::runtime {

// Serves pages of plain text over HTTP, on a thread of its own.
class PageServer {
 public:
  struct Page {
    unsigned status = 200;
    std::string text;
  };
  using Pages = std::function<Page(const std::string& path)>;

  // Throws std::runtime_error if it cannot listen.
  PageServer(const sys::TcpAddress& address, Pages pages);
  PageServer(const PageServer&) = delete;
  PageServer& operator=(const PageServer&) = delete;
  ~PageServer();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace feedline::runtime
