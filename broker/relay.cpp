#include "broker/relay.hpp"

namespace feedline::broker {

using namespace protocol;
using runtime::Wire;

void Relay::connect(const std::shared_ptr<Wire>& trainer, const std::string& worker_endpoint) {
  const std::shared_ptr<Wire> worker = dial_(worker_endpoint, {});
  pairs_[++last_id_] = {trainer, worker};
  pass(last_id_, *trainer, *worker);
  pass(last_id_, *worker, *trainer);
}

MetricValue Relay::reading() const {
  return {"feedline_broker_relayed_bytes_total",
          "Bytes passed between workers and the trainers that cannot dial them.",
          static_cast<double>(bytes_)};
}

// While one wire of a pair has not ended, the pair is there.
void Relay::pass(std::uint64_t id, Wire& from, Wire& to) {
  from.on_frame = [this, &to](std::string_view frame) {
    bytes_ += frame.size();
    try {
      to.send(frame);
    } catch (const ProtocolError& error) {
      to.end({.reason = error.what()});
    }
  };
  from.on_end = [this, id, &to](const LinkDown& loss) {
    to.send_last_frame(loss.refused ? frame::kRefusal : frame::kClose, loss.reason);
    pairs_.erase(id);
  };
}

}  // namespace feedline::broker
