#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "actors/protocol/messages.hpp"

// All that a core hears from the world, and all that it can do to it.
//
// A link carries messages both ways, in order and without gaps, until it breaks. Each side learns
// of the break in its own time, and what was in flight may be lost or may still arrive. A link
// never comes back: redialling makes a new one. One between hosts also breaks when either side has
// been silent for kSilenceLimitTicks, or if it is not answered within kAnswerLimitTicks. An
// executor is a link too. Dialling starts the process, closing kills it, and it is down once it has
// been reaped.
namespace feedline::protocol {

using Time = std::chrono::duration<double>;  // Seconds on a monotonic clock.

// Cores count timeouts in ticks, which stop while a process is stopped, so that one that wakes up
// does not blame its peers for its own absence.
inline constexpr std::chrono::milliseconds kTickPeriod{250};
inline constexpr int kSilenceLimitTicks = 40;
inline constexpr int kAnswerLimitTicks = 10;
inline constexpr int kGraceTicks = 20;  // For a dismissed executor to exit: 5 s, as in torch.

// A core numbers the links that it dials, from 1. The runtime numbers those that it accepts.
using LinkId = std::uint64_t;
inline constexpr LinkId kNoLink = 0;
inline constexpr LinkId kFirstAcceptedLink = LinkId{1} << 62U;

inline constexpr std::string_view kExecutorEndpoint = "executor://";
// Before a worker's endpoint: the link passes through the broker's process, and breaks with it.
inline constexpr std::string_view kRelayScheme = "relay://";

struct Received {
  LinkId link = kNoLink;
  Message message;
};

// May also come for a link that the core has just closed.
struct LinkDown {
  LinkId link = kNoLink;
  std::string reason = {};
  bool faulted = false;  // Not a mere disconnection: a bad message, or a lack of resources here.
  std::optional<std::uint64_t> sample = {};  // The index that an executor was working on.
  std::string stack = {};                    // A Python executor's, if it had time to write it.
  bool timed_out = false;                    // It was killed for taking too long over that sample.
  bool fork_failed = false;                  // Its template never forked it.
  bool refused = false;                      // The peer closed it for something that this side did.
  bool locked_out = false;                   // The peer was there, but the handshake failed.
};

struct Tick {};

// SIGTERM or Ctrl-C.
struct Terminate {};

using Event = std::variant<Received, LinkDown, Tick, Terminate>;

// The link may be sent to at once.
struct Dial {
  LinkId link = kNoLink;
  std::string endpoint;
  LinkId fork_from = kNoLink;    // For an executor: the link of its template,
  Interpreter interpreter = {};  // or else what to exec;
  Time sample_timeout{};         // and how long it may take over one sample, unless 0.
};

// Ignored if the link has gone.
struct Send {
  LinkId link = kNoLink;
  Message message;
};

struct Close {
  LinkId link = kNoLink;
  std::string refusal = {};  // What the peer did wrong, if anything; it is told if it can be.
};

// A line for the program's log, or for the trainer's user.
struct Notice {
  std::string text;
  bool is_warning = true;
};

// Ends the program.
struct Exit {
  std::string error = {};
};

using Effect = std::variant<Dial, Send, Close, Notice, Exit>;
using Effects = std::vector<Effect>;

// A core that needs nothing but events: the broker's and the worker's.
class Core {
 public:
  virtual ~Core() = default;
  virtual Effects handle(Event event, Time now) = 0;

  // Why it can take no work just now, or else empty.
  virtual std::string unready_reason() const { return {}; }
};

}  // namespace feedline::protocol
