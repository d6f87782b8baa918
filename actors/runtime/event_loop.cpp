#include "actors/runtime/event_loop.hpp"

#include <fcntl.h>

#include <utility>  // Boost 1.74 needs it before Asio.

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>

#include "actors/system/descriptor.hpp"

namespace feedline::runtime {
namespace {

namespace asio = boost::asio;
using Stream = asio::posix::stream_descriptor;

// An Asio object, and what to call each time that a wait on it ends.
template <class Object>
struct Source {
  Object object;
  EventLoop::Handler handler;
};

// Waits on a source again and again, for as long as someone holds it. `wait(object, callback)`
// starts one wait.
template <class Object, class Wait>
void repeat(const std::shared_ptr<Source<Object>>& source, Wait wait) {
  wait(source->object, [weak = std::weak_ptr(source), wait](
                           const boost::system::error_code& cancelled, int /*signal*/ = 0) {
    const std::shared_ptr<Source<Object>> alive = weak.lock();
    if (cancelled || !alive) return;
    repeat(alive, wait);  // First, so that a handler that throws is still called next time.
    alive->handler();
  });
}

}  // namespace

struct EventLoop::State {
  asio::io_context context{1};
};

EventLoop::EventLoop() : state_(std::make_unique<State>()) {}
EventLoop::~EventLoop() = default;

EventLoop::Registration EventLoop::watch(int fd, Ready ready, Handler handler) {
  // Asio owns a copy, so that one descriptor can be watched in both directions. release() takes the
  // copy out of epoll; merely closing it would not while the original is open.
  const int copy = sys::checked(::fcntl(fd, F_DUPFD_CLOEXEC, 0), "watching a descriptor");
  const std::shared_ptr<Source<Stream>> source(
      new Source<Stream>{Stream(state_->context, copy), std::move(handler)},
      [](Source<Stream>* ended) {
        const sys::Descriptor closed(ended->object.release());
        delete ended;
      });
  const auto direction = ready == Ready::kToRead ? Stream::wait_read : Stream::wait_write;
  repeat(source, [direction](Stream& stream, auto callback) {
    stream.async_wait(direction, std::move(callback));
  });
  return source;
}

EventLoop::Registration EventLoop::every(std::chrono::milliseconds period, Handler handler) {
  using Timer = asio::steady_timer;
  const auto source =
      std::make_shared<Source<Timer>>(Source<Timer>{Timer(state_->context), std::move(handler)});
  repeat(source, [period](Timer& timer, auto callback) {
    timer.expires_after(period);
    timer.async_wait(std::move(callback));
  });
  return source;
}

EventLoop::Registration EventLoop::on_signal(int number, Handler handler) {
  using Signals = asio::signal_set;
  const std::shared_ptr<Source<Signals>> source(
      new Source<Signals>{Signals(state_->context, number), std::move(handler)});
  repeat(source, [](Signals& signals, auto callback) { signals.async_wait(std::move(callback)); });
  return source;
}

void EventLoop::post(Handler handler) { asio::post(state_->context, std::move(handler)); }

void EventLoop::run() {
  const auto keep_running = asio::make_work_guard(state_->context);
  state_->context.run();
}

void EventLoop::stop() { state_->context.stop(); }

}  // namespace feedline::runtime
