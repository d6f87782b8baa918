#include "actors/system/channel.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "actors/protocol/codec.hpp"
#include "actors/system/segment.hpp"

namespace feedline::sys {
namespace {

using protocol::ProtocolError;

using Header = std::uint32_t;
constexpr unsigned kLengthBits = 24;
constexpr std::size_t kMaxUnclaimedFiles = 2 * protocol::kMaxAttachments;
static_assert(protocol::kMaxMessageBytes < 1U << kLengthBits);

// One buffer, with room for one message's descriptors.
struct Envelope {
  Envelope(char* data, std::size_t size) : buffer{data, size} {
    header.msg_iov = &buffer;
    header.msg_iovlen = 1;
  }

  cmsghdr* open_control(std::size_t files) {
    header.msg_control = control.data();
    header.msg_controllen = CMSG_SPACE(files * sizeof(int));
    return CMSG_FIRSTHDR(&header);
  }

  iovec buffer;
  msghdr header{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(protocol::kMaxAttachments * sizeof(int))> control{};
};

}  // namespace

// A forked child may hold a copy of the socket, so closing alone would not tell the peer.
Channel::~Channel() { ::shutdown(fd(), SHUT_RDWR); }

void Channel::queue(const protocol::Message& message) {
  const auto files = protocol::attachments_of(message);
  if (files.size() > protocol::kMaxAttachments) throw ProtocolError("too many attachments");
  Frame frame{protocol::encode(message), {files.begin(), files.end()}};
  const auto header = static_cast<Header>(frame.bytes.size() | files.size() << kLengthBits);
  frame.bytes.insert(0, reinterpret_cast<const char*>(&header), sizeof header);
  queued_bytes_ += frame.bytes.size();
  outgoing_.push_back(std::move(frame));
  if (queued_bytes_ > kMaxQueuedBytes) throw ProtocolError("the peer has stopped reading");
}

bool Channel::flush() {
  while (!outgoing_.empty()) {
    Frame& frame = outgoing_.front();
    const std::size_t left = frame.bytes.size() - front_sent_bytes_;
    Envelope envelope(frame.bytes.data() + front_sent_bytes_, left);
    if (const std::size_t files = frame.attachments.size(); files > 0) {
      cmsghdr* const control = envelope.open_control(files);
      control->cmsg_level = SOL_SOCKET;
      control->cmsg_type = SCM_RIGHTS;
      control->cmsg_len = CMSG_LEN(files * sizeof(int));
      for (std::size_t i = 0; i < files; ++i) {
        const int file = as_file(frame.attachments[i]).fd();
        std::memcpy(CMSG_DATA(control) + i * sizeof file, &file, sizeof file);
      }
    }
    const ssize_t sent = TEMP_FAILURE_RETRY(::sendmsg(fd(), &envelope.header, MSG_NOSIGNAL));
    if (sent < 0 && errno == EAGAIN) return false;
    const bool peer_gone = sent < 0 && (errno == EPIPE || errno == ECONNRESET);
    front_sent_bytes_ += peer_gone ? left : checked(sent, "writing to a socket");
    frame.attachments.clear();
    if (front_sent_bytes_ == frame.bytes.size()) {
      queued_bytes_ -= std::exchange(front_sent_bytes_, 0);
      outgoing_.pop_front();
    }
  }
  return true;
}

bool Channel::fill() {
  std::array<char, 65536> chunk;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  Envelope envelope(chunk.data(), chunk.size());
  envelope.open_control(protocol::kMaxAttachments);
  const ssize_t got = TEMP_FAILURE_RETRY(::recvmsg(fd(), &envelope.header, MSG_CMSG_CLOEXEC));
  if (got < 0 && errno == EAGAIN) return true;
  if (got == 0 || (got < 0 && errno == ECONNRESET)) return false;
  checked(got, "reading from a socket");

  if (const cmsghdr* control = CMSG_FIRSTHDR(&envelope.header)) {
    for (std::size_t at = 0; CMSG_LEN(at) < control->cmsg_len; at += sizeof(int)) {
      int file = -1;
      std::memcpy(&file, CMSG_DATA(control) + at, sizeof file);
      incoming_files_.emplace_back(file);
    }
  }
  if ((envelope.header.msg_flags & MSG_CTRUNC) != 0) {
    throw std::system_error(EMFILE, std::generic_category(),
                            "receiving shared memory (close files or raise `ulimit -n`)");
  }
  if (incoming_files_.size() > kMaxUnclaimedFiles) throw ProtocolError("stray file descriptors");
  incoming_.erase(0, std::exchange(popped_bytes_, 0));
  incoming_.append(chunk.data(), static_cast<std::size_t>(got));
  return true;
}

std::optional<protocol::Message> Channel::pop() {
  const std::string_view unread = std::string_view(incoming_).substr(popped_bytes_);
  Header header = 0;
  if (unread.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, unread.data(), sizeof header);
  const std::size_t length = header & ((1U << kLengthBits) - 1);
  if (length > protocol::kMaxMessageBytes) throw ProtocolError("a frame is over the size limit");
  if (unread.size() < sizeof header + length) return std::nullopt;

  protocol::Message message = protocol::decode(unread.substr(sizeof header, length));
  popped_bytes_ += sizeof header + length;
  for (Header files = header >> kLengthBits; files > 0; --files) {
    if (incoming_files_.empty()) throw ProtocolError("a message lacks its attachment");
    Descriptor file = std::move(incoming_files_.front());
    incoming_files_.pop_front();
    if (std::holds_alternative<protocol::Fork>(message)) {
      protocol::attach(message, std::make_shared<File>(std::move(file)));
    } else {
      protocol::attach(message, std::make_shared<Segment>(std::move(file)));
    }
  }
  return message;
}

}  // namespace feedline::sys
