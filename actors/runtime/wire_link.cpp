#include "actors/runtime/wire_link.hpp"

#include <unistd.h>

#include <deque>
#include <utility>

#include "actors/protocol/codec.hpp"
#include "actors/protocol/framing.hpp"
#include "actors/system/host.hpp"
#include "actors/system/segment.hpp"

namespace feedline::runtime {
namespace {

using namespace protocol;

constexpr std::uint64_t kWindowBytes = 8U << 20U;
constexpr std::uint64_t kChunkBytes = 512U << 10U;
constexpr std::size_t kFullFrameBytes = 64U << 10U;  // No further message is added.
static_assert(kFullFrameBytes + kMaxMessageBytes + sizeof(std::uint32_t) <= frame::kMaxBytes);

class WireLink : public Link, public std::enable_shared_from_this<WireLink> {
 public:
  WireLink(Network& network, LinkId id, std::shared_ptr<Wire> wire, ReceiverFactory make_receiver)
      : network_(network),
        id_(id),
        wire_(std::move(wire)),
        make_receiver_(std::move(make_receiver)) {
    wire_->on_frame = [&network, id](std::string_view frame) {
      network.guard(id, [&](Link& self) { static_cast<WireLink&>(self).read(frame); });
    };
    wire_->on_end = [&network, id](LinkDown loss) {
      loss.link = id;
      network.lose(std::move(loss));
    };
  }

  void send(Message message) override {
    if (outgoing_.empty() || outgoing_.back().bulk ||
        outgoing_.back().frame.size() >= kFullFrameBytes) {
      outgoing_.push_back({std::string(1, frame::kMessages)});
      ++queued_bytes_;
    }
    Outgoing& last = outgoing_.back();
    const std::size_t before = last.frame.size();
    frame::append_message(last.frame, message);
    queued_bytes_ += last.frame.size() - before;
    if (queued_bytes_ > kMaxQueuedBytes) throw ProtocolError("the peer has stopped reading");
    if (const auto bytes = frame::bulk_bytes(message)) {
      const auto attachments = attachments_of(message);
      if (attachments.empty()) throw ProtocolError("a message lacks its attachment");
      last.bulk = attachments.front();
      last.bulk_bytes = *bytes;
    }
    write_soon();
  }

  void refuse(std::string_view reason) override { wire_->send_last_frame(frame::kRefusal, reason); }

 private:
  // A frame of messages, and the bulk of its last one.
  struct Outgoing {
    std::string frame;  // Empty once sent.
    Attachment bulk = {};
    std::uint64_t bulk_bytes = 0;
    std::uint64_t bulk_sent = 0;
  };

  struct Arrival {
    Message message;
    std::unique_ptr<AttachmentReceiver> receiver;
    std::uint64_t missing_bytes = 0;
  };

  void write_soon() {
    if (std::exchange(write_posted_, true)) return;
    network_.loop().post([weak = weak_from_this()] {
      if (const auto self = weak.lock()) {
        self->write_posted_ = false;
        self->network_.guard(self->id_, [&](Link& /*self*/) { self->write(); });
      }
    });
  }

  void write() {
    while (!outgoing_.empty() && ungranted_bytes_ < kWindowBytes) {
      Outgoing& next = outgoing_.front();
      if (const std::string messages = std::exchange(next.frame, {}); !messages.empty()) {
        wire_->send(messages);
        queued_bytes_ -= messages.size();
        ungranted_bytes_ += messages.size();
      } else {
        write_chunk(next);
      }
      if (next.bulk_sent == next.bulk_bytes) outgoing_.pop_front();
    }
  }

  void write_chunk(Outgoing& next) {
    const std::uint64_t bytes = std::min(kChunkBytes, next.bulk_bytes - next.bulk_sent);
    wire_->send(1 + bytes, [&](char* chunk) {
      *chunk = frame::kChunk;
      const ssize_t got = TEMP_FAILURE_RETRY(::pread(sys::as_file(next.bulk).fd(), chunk + 1, bytes,
                                                     static_cast<off_t>(next.bulk_sent)));
      if (sys::checked(got, "reading shared memory") != static_cast<ssize_t>(bytes)) {
        throw ProtocolError("an attachment is smaller than its message says");
      }
    });
    next.bulk_sent += bytes;
    ungranted_bytes_ += 1 + bytes;
  }

  void read(std::string_view frame) {
    if (frame.empty()) throw ProtocolError("a frame is empty");
    std::string_view body = frame.substr(1);
    if (frame.front() == frame::kGrant) {
      ungranted_bytes_ -= std::min<std::uint64_t>(frame::take_number(body), ungranted_bytes_);
      return write();
    }
    grant(frame.size());
    if (frame.front() == frame::kChunk) return read_chunk(body);
    if (frame.front() != frame::kMessages) throw ProtocolError("a frame is of an unknown kind");
    while (!body.empty() && network_.is_open(id_)) read_message(frame::take_message(body));
  }

  void grant(std::size_t bytes) {
    if ((taken_bytes_ += static_cast<std::uint32_t>(bytes)) < kWindowBytes / 4) return;
    std::string grant(1, frame::kGrant);
    frame::append_number(grant, std::exchange(taken_bytes_, 0));
    wire_->send(grant);
  }

  void read_message(Message message) {
    if (arrival_) throw ProtocolError("an attachment is cut short");
    const std::optional<std::uint64_t> bytes = frame::bulk_bytes(message);
    if (!bytes) return network_.deliver(id_, std::move(message));
    std::unique_ptr<AttachmentReceiver> receiver =
        make_receiver_ ? make_receiver_(message, *bytes) : nullptr;
    if (!receiver) throw ProtocolError("a message has an attachment that is not wanted here");
    arrival_ = {std::move(message), std::move(receiver), *bytes};
    if (*bytes == 0) read_chunk({});
  }

  void read_chunk(std::string_view chunk) {
    if (!arrival_ || chunk.size() > arrival_->missing_bytes) {
      throw ProtocolError("a chunk belongs to no attachment");
    }
    arrival_->receiver->add(std::as_bytes(std::span(chunk)));
    if ((arrival_->missing_bytes -= chunk.size()) > 0) return;
    Arrival whole = *std::exchange(arrival_, std::nullopt);
    whole.receiver->finish(whole.message);
    network_.deliver(id_, std::move(whole.message));
  }

  Network& network_;
  LinkId id_;
  std::shared_ptr<Wire> wire_;
  ReceiverFactory make_receiver_;

  std::deque<Outgoing> outgoing_;
  std::uint64_t queued_bytes_ = 0;     // Of their frames.
  std::uint64_t ungranted_bytes_ = 0;  // Sent, and not yet granted again.
  bool write_posted_ = false;

  std::optional<Arrival> arrival_;
  std::uint32_t taken_bytes_ = 0;  // Since the last grant.
};

class PartReceiver : public AttachmentReceiver {
 public:
  void add(std::span<const std::byte> chunk) override { sys::Segment::append(draft_, chunk); }
  void finish(Message& message) override { attach(message, sys::Segment::seal(std::move(draft_))); }

 private:
  sys::Descriptor draft_ = sys::Segment::draft();
};

}  // namespace

std::unique_ptr<AttachmentReceiver> receive_part(const Message& message, std::uint64_t bytes) {
  const bool is_input = std::holds_alternative<Input>(message);
  if (!is_input && !std::holds_alternative<Part>(message)) return nullptr;
  if (const std::uint64_t memory = sys::available_resources().memory_bytes; bytes > memory) {
    throw ProtocolError((is_input ? "a task's input holds " : "the dataset holds ") +
                        std::to_string(bytes) + " bytes in one piece, and the worker has " +
                        std::to_string(memory) + " bytes of memory; keep the data in files");
  }
  return std::make_unique<PartReceiver>();
}

std::string locate_worker(const std::string& endpoint, const std::string& broker) {
  try {
    const auto worker = sys::TcpAddress::parse(endpoint, "");
    if (worker.is_wildcard()) {
      return sys::TcpAddress{sys::TcpAddress::parse(broker, "").host, worker.port}.text();
    }
  } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch): dialling it says so.
  }
  return endpoint;
}

void add_wire_transport(Network& network, const std::optional<PoolKey>& key,
                        const ReceiverFactory& make_receiver, const std::string& broker) {
  const Network::Dialer dialer = [&network, make_receiver, broker,
                                  dial =
                                      make_wire_dialler(network.loop(), key)](const Dial& request) {
    const std::string& endpoint = request.endpoint;
    auto wire = endpoint.starts_with(kRelayScheme)
                    ? dial(broker, {endpoint.substr(kRelayScheme.size())})
                    : dial(broker.empty() ? endpoint : locate_worker(endpoint, broker), {});
    return std::make_shared<WireLink>(network, request.link, std::move(wire), make_receiver);
  };
  network.add_transport(key ? sys::kTcpScheme : kIpcScheme, dialer);
  if (!broker.empty()) network.add_transport(kRelayScheme, dialer);
}

void accept_wire(Network& network, std::shared_ptr<Wire> wire, ReceiverFactory make_receiver) {
  const LinkId id = network.next_accepted_id();
  network.add(id,
              std::make_shared<WireLink>(network, id, std::move(wire), std::move(make_receiver)));
}

}  // namespace feedline::runtime
