#include "worker/listening.hpp"

#include <stdexcept>

namespace feedline::worker {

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
  own_ =
      listen.empty() ? TcpAddress{"", advertised_.port} : TcpAddress::parse(listen, "--listen", 0);
}

void Listening::complete(const TcpAddress& broker) {
  if (own_.host.empty()) own_.host = broker.own_host_on_route();
  if (advertised_.host.empty()) {
    advertised_.host = own_.is_wildcard() ? broker.own_host_on_route() : own_.host;
  }
}

TcpAddress Listening::advertised(int bound_port) const {
  return {advertised_.host, advertised_.port != 0 ? advertised_.port : bound_port};
}

}  // namespace feedline::worker
