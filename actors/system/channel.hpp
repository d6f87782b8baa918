#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "actors/protocol/messages.hpp"
#include "actors/system/descriptor.hpp"

namespace feedline::sys {

// Messages and their attachments over a Unix stream socket, which may be blocking or not. A frame
// is a 32-bit length, whose top byte counts the descriptors that go with it, and the encoded
// message.
class Channel {
 public:
  static constexpr std::size_t kMaxQueuedBytes = 64U << 20U;

  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}
  ~Channel();

  int fd() const { return socket_.get(); }

  // For a forked child: lets go of the socket without ending it for the parent.
  void abandon() { socket_ = {}; }

  // Throws ProtocolError if the peer has left more than kMaxQueuedBytes unread.
  void queue(const protocol::Message& message);

  // Writes what the socket takes, and returns whether that was all. Output to a peer that has gone
  // is dropped; fill() reports the end once its last messages have been read.
  bool flush();

  // Reads once. False at the end of the stream.
  bool fill();

  // The next whole message that fill() has read. Throws ProtocolError for a malformed one.
  std::optional<protocol::Message> pop();

 private:
  struct Frame {
    std::string bytes;
    std::vector<protocol::Attachment> attachments;
  };

  Descriptor socket_;
  std::deque<Frame> outgoing_;
  std::size_t front_sent_bytes_ = 0;
  std::size_t queued_bytes_ = 0;
  std::string incoming_;
  std::size_t popped_bytes_ = 0;
  std::deque<Descriptor> incoming_files_;
};

}  // namespace feedline::sys
