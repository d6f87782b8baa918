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

// Waits on a source again and again, for as long as someone holds it.
template <class Source>
void repeat(const std::shared_ptr<Source>& source) {
  source->wait([weak = std::weak_ptr(source)](const boost::system::error_code& cancelled) {
    const std::shared_ptr<Source> alive = weak.lock();
    if (cancelled || !alive) return;
    repeat(alive);  // First, so that a handler that throws is still called next time.
    alive->handler();
  });
}

struct DescriptorSource {
  template <class Callback>
  void wait(Callback callback) {
    stream.async_wait(direction, std::move(callback));
  }

  Stream stream;
  Stream::wait_type direction;
  EventLoop::Handler handler;
};

struct TimerSource {
  template <class Callback>
  void wait(Callback callback) {
    timer.expires_after(period);
    timer.async_wait(std::move(callback));
  }

  asio::steady_timer timer;
  std::chrono::milliseconds period;
  EventLoop::Handler handler;
};

struct SignalSource {
  template <class Callback>
  void wait(Callback callback) {
    signals.async_wait([callback = std::move(callback)](const boost::system::error_code& cancelled,
                                                        int /*number*/) { callback(cancelled); });
  }

  asio::signal_set signals;
  EventLoop::Handler handler;
};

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
  const std::shared_ptr<DescriptorSource> source(
      new DescriptorSource{Stream(state_->context, copy),
                           ready == Ready::kToRead ? Stream::wait_read : Stream::wait_write,
                           std::move(handler)},
      [](DescriptorSource* ended) {
        const sys::Descriptor closed(ended->stream.release());
        delete ended;
      });
  repeat(source);
  return source;
}

EventLoop::Registration EventLoop::every(std::chrono::milliseconds period, Handler handler) {
  const auto source = std::make_shared<TimerSource>(
      TimerSource{asio::steady_timer(state_->context), period, std::move(handler)});
  repeat(source);
  return source;
}

EventLoop::Registration EventLoop::on_signal(int number, Handler handler) {
  const std::shared_ptr<SignalSource> source(
      new SignalSource{asio::signal_set(state_->context, number), std::move(handler)});
  repeat(source);
  return source;
}

void EventLoop::post(Handler handler) { asio::post(state_->context, std::move(handler)); }

void EventLoop::run() {
  const auto keep_running = asio::make_work_guard(state_->context);
  state_->context.run();
}

void EventLoop::stop() { state_->context.stop(); }

}  // namespace feedline::runtime
