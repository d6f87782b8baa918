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
constexpr Header kHasFile = 1U << 31U;
constexpr std::size_t kMaxUnclaimedFiles = 4;

// One buffer, with room for one descriptor.
struct Envelope {
  Envelope(char* data, std::size_t size) : buffer{data, size} {
    header.msg_iov = &buffer;
    header.msg_iovlen = 1;
  }

  cmsghdr* open_control() {
    header.msg_control = control.data();
    header.msg_controllen = control.size();
    return CMSG_FIRSTHDR(&header);
  }

  iovec buffer;
  msghdr header{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
};

}  // namespace

// A forked child may hold a copy of the socket, so closing alone would not tell the peer.
Channel::~Channel() { ::shutdown(fd(), SHUT_RDWR); }

void Channel::queue(protocol::Message message) {
  Frame frame{protocol::encode(message), nullptr};
  if (auto* const attachment = protocol::attachment_of(message)) frame.attachment = *attachment;
  const Header header = static_cast<Header>(frame.bytes.size()) | (frame.attachment ? kHasFile : 0);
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
    if (frame.attachment) {
      const int file = as_segment(frame.attachment)->fd();
      cmsghdr* const control = envelope.open_control();
      control->cmsg_level = SOL_SOCKET;
      control->cmsg_type = SCM_RIGHTS;
      control->cmsg_len = CMSG_LEN(sizeof file);
      std::memcpy(CMSG_DATA(control), &file, sizeof file);
    }
    const ssize_t sent = TEMP_FAILURE_RETRY(::sendmsg(fd(), &envelope.header, MSG_NOSIGNAL));
    if (sent < 0 && errno == EAGAIN) return false;
    const bool peer_gone = sent < 0 && (errno == EPIPE || errno == ECONNRESET);
    front_sent_bytes_ += peer_gone ? left : checked(sent, "writing to a socket");
    frame.attachment.reset();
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
  envelope.open_control();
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
  const std::size_t length = header & ~kHasFile;
  if (length > protocol::kMaxMessageBytes) throw ProtocolError("a frame is over the size limit");
  if (unread.size() < sizeof header + length) return std::nullopt;

  protocol::Message message = protocol::decode(unread.substr(sizeof header, length));
  popped_bytes_ += sizeof header + length;
  if ((header & kHasFile) != 0) {
    protocol::Attachment* const attachment = protocol::attachment_of(message);
    if (attachment == nullptr || incoming_files_.empty()) {
      throw ProtocolError("a message and its attachment do not match");
    }
    *attachment = std::make_shared<Segment>(std::move(incoming_files_.front()));
    incoming_files_.pop_front();
  }
  return message;
}

}  // namespace feedline::sys
