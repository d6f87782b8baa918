#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>

namespace feedline::runtime {

// Boost.Asio behind a light header. Only post() and stop() may be called from other threads.
class EventLoop {
 public:
  using Handler = std::function<void()>;

  // Cancels its handler when destroyed, which the handler itself may do.
  using Registration = std::shared_ptr<void>;

  enum class Ready : std::uint8_t { kToRead, kToWrite };

  EventLoop();
  ~EventLoop();

  // Calls `handler` whenever `fd` is ready. `fd` must outlive the registration.
  [[nodiscard]] Registration watch(int fd, Ready ready, Handler handler);
  [[nodiscard]] Registration every(std::chrono::milliseconds period, Handler handler);
  [[nodiscard]] Registration on_signal(int number, Handler handler);

  void post(Handler handler);

  // Runs until stop(). A handler's exception comes out of it, and it may then be called again.
  void run();
  void stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace feedline::runtime
