#include "actors/runtime/page_server.hpp"

#include <fcntl.h>

#include <thread>
#include <utility>  // Boost 1.74 needs it before Asio.

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include "actors/runtime/unverified_peers.hpp"

namespace feedline::runtime {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using Fault = boost::system::error_code;

constexpr std::chrono::seconds kPatience{10};
// So that silent callers can neither make a probe fail nor use up the process's descriptors.
constexpr std::size_t kMostCalls = 32;
// Beast limits a header and a body, but not the lines between a body's chunks.
constexpr std::size_t kMostUnparsedBytes = 16U << 10U;

struct Call {
  explicit Call(tcp::socket accepted)
      : socket(std::move(accepted)), deadline(socket.get_executor(), kPatience) {}

  tcp::socket socket;
  asio::steady_timer deadline;
  boost::beast::flat_buffer buffer{kMostUnparsedBytes};
  http::request<http::empty_body> request;
  http::response<http::string_body> response;
};

tcp::endpoint endpoint_of(const sys::TcpAddress& address) {
  const sys::TcpAddress numeric = address.numeric();
  return {asio::ip::make_address(numeric.bare_host()), static_cast<std::uint16_t>(numeric.port)};
}

class PageServer {
 public:
  PageServer(const sys::TcpAddress& address, Pages pages)
      : pages_(std::move(pages)),
        acceptor_(context_, endpoint_of(address)),
        callers_(acceptor_.local_endpoint().port(), kMostCalls) {
    ::fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);
    accept();
    thread_ = std::thread([this] { context_.run(); });
  }

  ~PageServer() {
    context_.stop();
    thread_.join();
  }

 private:
  void accept() {
    acceptor_.async_accept([this](const Fault& fault, tcp::socket socket) {
      if (fault) {  // For want of descriptors, which would recur at once.
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
      } else {
        ::fcntl(socket.native_handle(), F_SETFD, FD_CLOEXEC);
        take(std::make_shared<Call>(std::move(socket)));
      }
      accept();
    });
  }

  void take(const std::shared_ptr<Call>& call) {
    callers_.add(call->socket.native_handle());
    call->deadline.async_wait([this, call](const Fault&) { end(*call); });
    http::async_read(
        call->socket, call->buffer, call->request,
        [this, call](const Fault& fault, std::size_t) { fault ? end(*call) : answer(call); });
  }

  void answer(const std::shared_ptr<Call>& call) {
    const auto target = call->request.target();
    Page page = pages_(std::string(target.substr(0, target.find('?'))));
    auto& response = call->response;
    response.result(page.status);
    response.set(http::field::content_type, "text/plain; version=0.0.4; charset=utf-8");
    response.keep_alive(false);
    response.content_length(page.text.size());
    if (call->request.method() != http::verb::head) response.body() = std::move(page.text);
    http::async_write(call->socket, response,
                      [this, call](const Fault&, std::size_t) { end(*call); });
  }

  void end(Call& call) {
    callers_.forget(call.socket.native_handle());
    Fault ignored;
    call.socket.close(ignored);
    call.deadline.cancel();
  }

  Pages pages_;
  asio::io_context context_{1};
  tcp::acceptor acceptor_;
  UnverifiedPeers callers_;
  std::thread thread_;
};

}  // namespace

std::shared_ptr<void> serve_pages(const sys::TcpAddress& address, Pages pages) {
  return std::make_shared<PageServer>(address, std::move(pages));
}

}  // namespace feedline::runtime
