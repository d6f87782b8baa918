#pragma once

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>

#include "actors/runtime/wire_link.hpp"

namespace feedline::testing {

inline runtime::PoolKey make_key() {
  const std::string path = ::testing::TempDir() + "feedline-key-" + std::to_string(::getpid());
  runtime::PoolKey::write_new(path);
  const auto key = runtime::PoolKey::read(path);
  std::filesystem::remove(path);
  return key;
}

// Both ends of the links are on one network, and its events are collected.
class Loopback : public ::testing::Test {
 protected:
  static constexpr protocol::LinkId kDialled = 1;

  runtime::WireAcceptor acceptor() {
    return [this](std::shared_ptr<runtime::Wire> wire, const protocol::frame::Opening&) {
      accept_wire(network_, std::move(wire), runtime::receive_part);
    };
  }

  void listen_on_tcp() {
    add_wire_transport(network_, key_);
    const auto listener = accept_tcp_wires(loop_, {"127.0.0.1", 0}, key_, acceptor());
    endpoint_ = listener.address.text();
    accepting_ = listener.accepting;
  }

  // Dials, and returns the id of the accepted end.
  protocol::LinkId connect(protocol::LinkId link = kDialled) {
    network_.apply({protocol::Dial{link, endpoint_}, protocol::Send{link, protocol::Ping{}}});
    return std::get<protocol::Received>(await(1).at(0)).link;
  }

  void run_until(const std::function<bool()>& is_done) {
    const auto deadline =
        loop_.every(std::chrono::seconds(30), [] { throw std::runtime_error("timed out"); });
    // An exception is the one way to leave the loop that lets it run again.
    const auto checking = loop_.every(std::chrono::milliseconds(1), [&] {
      if (is_done()) throw Enough();
    });
    EXPECT_THROW(loop_.run(), Enough);
  }

  std::vector<protocol::Event> await(std::size_t count) {
    run_until([&] { return events_.size() >= count; });
    return std::exchange(events_, {});
  }

  struct Enough : std::exception {};

  runtime::PoolKey key_ = make_key();
  std::string endpoint_;
  runtime::EventLoop loop_;
  std::vector<protocol::Event> events_;
  runtime::Network network_{
      loop_, {[this](protocol::Event event) { events_.push_back(std::move(event)); }}};
  runtime::EventLoop::Registration accepting_;
};

}  // namespace feedline::testing
