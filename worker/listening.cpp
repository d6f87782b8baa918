#include "worker/listening.hpp"

#include <stdexcept>
#include <utility>

#include "actors/runtime/service.hpp"
#include "actors/runtime/tcp_socket.hpp"

namespace feedline::worker {

using namespace protocol;
using sys::TcpAddress;

Listening::Listening(const std::string& listen, const std::string& advertise) {
  if (advertise.starts_with(sys::kTcpScheme)) {
    advertised_ = TcpAddress::parse(advertise, "--advertise", 0);
  } else if (!advertise.empty()) {
    try {
      advertised_ = TcpAddress::parse(TcpAddress{advertise}.text(), "", 0);
    } catch (const std::invalid_argument&) {
      TcpAddress::parse(advertise, "--advertise, if not a bare HOST,");  // Throws.
    }
  }
  if (advertised_.is_wildcard()) {
    throw std::invalid_argument("--advertise must be an address that trainers can dial, got " +
                                advertised_.host);
  }
  wanted_.port = advertised_.port;
  if (listen.empty()) return;
  const TcpAddress given = TcpAddress::parse(listen, "--listen", 0);
  wanted_ = runtime::look_up_own(given);
  if (advertised_.host.empty() && !wanted_.is_wildcard()) advertised_.host = given.host;
}

void Listening::complete(const TcpAddress& broker) {
  if (!wanted_.host.empty() && !(wanted_.is_wildcard() && advertised_.host.empty())) return;
  broker_ = broker.numeric();
  route_host_ = broker_.own_host_on_route();
  if (!wanted_.host.empty()) return;
  wanted_.host = route_host_;
  follows_broker_ = runtime::is_loopback({route_host_});
}

runtime::EventLoop::Registration Listening::open(Listen listen) {
  listen_ = std::move(listen);
  listener_ = listen_({host_beside_broker().value_or(wanted_.host), wanted_.port});
  return {this, [](Listening* self) { self->listener_ = {}; }};
}

bool Listening::follow_broker() {
  const std::optional<std::string> host = host_beside_broker();
  if (!host || *host == own().host) return false;
  const int port = wanted_.port != 0 ? wanted_.port : own().port;
  listener_ = {};
  try {
    listener_ = listen_({*host, port});
  } catch (const std::runtime_error&) {  // Another program has that port on another address.
    listener_ = listen_({*host, wanted_.port});
  }
  runtime::log({"now listening on " + own().text() + ", to match the broker", false});
  return true;
}

// A program listens on every address if it is reached at one that no one would have chosen.
std::optional<std::string> Listening::host_beside_broker() const {
  if (!follows_broker_) return std::nullopt;
  const auto is_at = [&](const char* host) {
    return runtime::is_listened_on({host, broker_.port});
  };
  if (!runtime::is_listened_on(broker_)) return std::nullopt;
  const char* const unchosen = broker_.host != "127.199.31.7" ? "127.199.31.7" : "127.199.31.8";
  if (!is_at(unchosen)) return route_host_;
  return is_at("[::1]") ? "[::]" : "0.0.0.0";
}

TcpAddress Listening::advertised() const {
  std::string host = advertised_.host;
  if (host.empty()) {
    const bool is_by_route = own().is_wildcard() && !runtime::is_loopback({route_host_});
    host = is_by_route ? route_host_ : own().host;
  }
  return {host, advertised_.port != 0 ? advertised_.port : own().port};
}

Effects Advertiser::handle(Event event, Time now) {
  Effects out;
  // The broker may have started between the last look at it and the dial.
  const auto* const received = std::get_if<Received>(&event);
  if (received != nullptr && received->link == unanswered_) {
    const LinkId link = std::exchange(unanswered_, kNoLink);
    if (listening_.follow_broker()) {
      out.emplace_back(Close{link});
      event = LinkDown{link, "the worker's address has changed"};
    }
  }
  for (Effect& effect : core_.handle(std::move(event), now)) {
    if (const auto* dial = std::get_if<Dial>(&effect);
        dial != nullptr && dial->endpoint == broker_) {
      unanswered_ = dial->link;
      listening_.follow_broker();
    } else if (auto* send = std::get_if<Send>(&effect);
               send != nullptr && send->link == unanswered_) {
      if (auto* hello = std::get_if<Hello>(&send->message))
        hello->endpoint = listening_.advertised().text();
    }
    out.push_back(std::move(effect));
  }
  return out;
}

}  // namespace feedline::worker
