#pragma once

#include <functional>
#include <memory>
#include <span>

#include "actors/runtime/network.hpp"
#include "actors/runtime/zmq_wires.hpp"

// Links over wires. Messages that are sent together share a frame, and an attachment follows its
// message as bulk, in chunks. ZeroMQ's limits count frames, so the receiver holds the sender back
// by granting bytes.
namespace feedline::runtime {

// Where one message's bulk goes as it arrives.
class AttachmentReceiver {
 public:
  virtual ~AttachmentReceiver() = default;
  virtual void add(std::span<const std::byte> chunk) = 0;

  // Gives the message its attachment.
  virtual void finish(protocol::Message& message) = 0;
};

// Gives null for a message that may not bring bulk here. If it is empty itself, none may.
using ReceiverFactory = std::function<std::unique_ptr<AttachmentReceiver>(const protocol::Message&,
                                                                          std::uint64_t bytes)>;

// A worker's: a job's parts and tasks' inputs become sealed shared memory.
std::unique_ptr<AttachmentReceiver> receive_part(const protocol::Message& message,
                                                 std::uint64_t bytes);

// Lets the core dial what make_wire_dialler() does. With `broker`, that includes kRelayScheme.
void add_wire_transport(Network& network, const std::optional<PoolKey>& key,
                        const ReceiverFactory& make_receiver = {}, const std::string& broker = {});

// A worker that gives out a wildcard listens on every address of its broker's host. This is its
// endpoint for one who reaches the broker at `broker`. Any other is returned as it is.
std::string locate_worker(const std::string& endpoint, const std::string& broker);

// Adds an accepted link to the network.
void accept_wire(Network& network, std::shared_ptr<Wire> wire, ReceiverFactory make_receiver = {});

}  // namespace feedline::runtime
