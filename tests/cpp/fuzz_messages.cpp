#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "actors/protocol/codec.hpp"
#include "actors/protocol/framing.hpp"
#include "broker/core/broker_core.hpp"
#include "trainer_client/core/client_core.hpp"
#include "worker/core/worker_core.hpp"

// A libFuzzer target. Its input is a frame of messages. The decoder may throw only ProtocolError,
// and no message that it lets through may break a core or close any link but its sender's.
namespace feedline::testing {
namespace {

using namespace protocol;

constexpr JobId kJob = 7;
constexpr Incarnation kWorker = 2;
constexpr Incarnation kBystander = 0x5eed'1e55'0b57'ac1e;  // A peer may name itself, but no other.
constexpr LinkId kBystanderLink = kFirstAcceptedLink + 100;
constexpr LinkId kBrokerLink = 1;
constexpr LinkId kWorkerLink = 2;

void check(const Effects& effects) {
  for (const Effect& effect : effects) {
    const auto* close = std::get_if<Close>(&effect);
    if (close != nullptr && close->link == kBystanderLink) std::abort();
    if (const auto* send = std::get_if<Send>(&effect)) encode(send->message);
  }
}

// Each core, in the middle of a job.
class Pool {
 public:
  Pool() {
    broker_.handle(Received{kBystanderLink, Hello{kBystander, 1}}, {});
    broker_.handle(Received{kBystanderLink, Submit{{{{kJob, 1, 0}, {3}}}}}, {});
    broker_.handle(Received{kFirstAcceptedLink, Hello{1, 1}}, {});
    broker_.handle(Received{kFirstAcceptedLink + 1, Hello{kWorker, 1, 0, "worker", 2}}, {});

    worker_.handle(Tick{}, {});
    worker_.handle(Received{kBystanderLink, Hello{kBystander, 1, kWorker}}, {});
    worker_.handle(Received{kBystanderLink, OpenJob{kJob + 1, 1, ""}}, {});
    worker_.handle(Received{kFirstAcceptedLink, Hello{1, 1, kWorker}}, {});

    Effects out;
    client_.handle(Tick{}, out);
    client_.handle(Received{kBrokerLink, Roster{{{kWorker, "worker", 2}}}}, out);
    client_.open_job({{kJob, 2, "", {std::make_shared<Memory>()}, {}, 0, {{"digest", 1}}}, 100, 1},
                     out);
    iterator_ = client_.start(kJob, {.size = 10, .batch_size = 2}, {}, out);
    client_.supply(client_.start_supplied(kJob, 1), {}, out);
  }

  void hear(const Message& message) {
    const auto* hello = std::get_if<Hello>(&message);
    if (hello != nullptr && hello->sender == kBystander) return;
    for (LinkId link = kFirstAcceptedLink; link < kFirstAcceptedLink + 3; ++link) {
      check(broker_.handle(Received{link, message}, {}));
    }
    for (const LinkId link : {kBrokerLink, kFirstAcceptedLink, kFirstAcceptedLink + 1}) {
      check(worker_.handle(Received{link, message}, {}));
    }
    Effects out;
    for (const LinkId link : {kBrokerLink, kWorkerLink})
      client_.handle(Received{link, message}, out);
    client_.take(iterator_, out);
    check(out);
  }

  void tick() {
    check(broker_.handle(Tick{}, {}));
    check(worker_.handle(Tick{}, {}));
    Effects out;
    client_.handle(Tick{}, out);
    check(out);
  }

  // The client then takes it for dead, and judges the trial that it was running.
  void lose_worker() {
    Effects out;
    client_.handle(LinkDown{.link = kWorkerLink, .reason = "broke"}, out);
    client_.handle(Received{kBrokerLink, WorkerLeft{kWorker}}, out);
    for (int ticks = 0; ticks <= client::WorkerDeaths::kAbsenceTicks; ++ticks) {
      client_.handle(Tick{}, out);
    }
    check(out);
  }

 private:
  broker::BrokerCore broker_;
  worker::WorkerCore worker_{{kWorker, "broker", "worker", 2, "", true}};
  client::ClientCore client_{{1, "broker", "", true}};
  client::IteratorId iterator_ = 0;
};

std::vector<Message> take_all(std::string_view body) {
  std::vector<Message> messages;
  try {
    while (!body.empty()) messages.push_back(frame::take_message(body));
  } catch (const ProtocolError&) {
    // The link would break here, after the earlier ones.
  }
  return messages;
}

void run(std::string_view input) {
  try {
    frame::Opening::read(input);
  } catch (const ProtocolError&) {
  }
  std::vector<Message> messages = take_all(input);
  if (messages.empty()) return;
  Pool pool;
  for (Message& message : messages) {
    const std::string bytes = encode(message);
    if (encode(decode(bytes)) != bytes) std::abort();
    if (frame::bulk_bytes(message)) attach(message, std::make_shared<Memory>());
    pool.hear(message);
  }
  pool.tick();
  pool.lose_worker();
}

// One of each kind with its defaults, and some that go deeper.
template <std::size_t... Tags>
std::vector<Message> examples(std::index_sequence<Tags...> /*tags*/) {
  const Task task{{kJob, 1, 0}, {1, 2}, 3, 4, 5, "payload", 1, true, kWorker};
  Result result{task.key, {}, 1};
  result.outcome = {
      Failure{1, "error"}, {{DType::kUint8, {2, 3}, 0}}, 2, 6, {1, 1, 1, {{2, "lost"}}}};
  return {
      std::variant_alternative_t<Tags, Message>{}...,
      Hello{3, 1, kWorker, "worker", 2, "name"},
      Submit{{task, {{kJob, 1, 1}, {3}}}},
      Settle{{task.key}},
      Roster{{{3, "other", 1}}},
      Offer{kJob, 2},
      Lease{1, task},
      OpenJob{kJob, 2, "", {}, {{"python"}, {"A=b"}, "preamble"}, 1.5, {{"digest", 1}}},
      OpenJob{kJob, 2, "native"},
      Part{kJob, 0, 1},
      Want{kJob, 0},
      Lease{2, {.key = {kJob, 1, 1}, .indices = {}, .input_bytes = 1}},
      Lease{3, {.key = task.key, .indices = {1, 2}, .lost_workers = kLossesBeforeTrial}},
      OpenJob{
          .job = kJob, .executors = 2, .definition = "native", .lost_workers = kLossesBeforeTrial},
      Loaded{kJob},
      WantTrial{task.key},
      WantTrial{loading_of(kJob)},
      AllowTrial{task.key},
      AllowTrial{loading_of(kJob)},
      Step{task.key, 1},
      Step{loading_of(kJob)},
      EndTrial{task.key},
      Proceed{task.key},
      WantInput{task.key},
      WatchExits{kJob, 1, 1},
      Input{{kJob, 1, 1}, 1},
      Metrics{{{"name", "help", 1.5, {{"label", "value"}}}}},
      result};
}

}  // namespace
}  // namespace feedline::testing

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  feedline::testing::run({reinterpret_cast<const char*>(data), size});
  return 0;
}

// Now and then it adds a well-formed message, which chance alone would take long to find.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most, unsigned seed) {
  using namespace feedline;
  static const auto examples =
      testing::examples(std::make_index_sequence<std::variant_size_v<protocol::Message>>());
  protocol::Random random(seed);
  if (!random.chance(0.2)) return LLVMFuzzerMutate(data, size, most);
  std::string frame;
  protocol::frame::append_message(frame, examples[random.below(examples.size())]);
  frame.append(reinterpret_cast<const char*>(data), size).resize(std::min(frame.size(), most));
  std::ranges::copy(frame, data);
  return frame.size();
}
// NOLINTEND(readability-identifier-naming)
