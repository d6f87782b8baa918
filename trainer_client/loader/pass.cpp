#include "trainer_client/loader/pass.hpp"

#include <fmt/format.h>

#include <utility>

#include "actors/system/host.hpp"
#include "trainer_client/loader/host_feeds.hpp"

namespace feedline::client {

using namespace protocol;

constexpr std::chrono::milliseconds kSlice{100};

Pass::Pass(std::shared_ptr<Engine> engine)
    : engine_(std::move(engine)), at_(engine_->start_pass()) {}

std::optional<Parcel> Pass::poll(StreamHandle stream) {
  Meters& meters = engine_->meters_;
  const Time start = sys::now();
  if (const auto since = std::exchange(last_delivery_, std::nullopt)) {
    meters.trainer_seconds += (start - *since).count();
  }
  engine_->require_open();
  engine_->relay_notices();
  std::optional<Parcel> parcel = at_.feed->take(kSlice, stream);
  const Time device_wait = parcel ? parcel->device_wait : Time{};
  const Time spent = sys::now() - start - device_wait;
  meters.trainer_seconds += device_wait.count();
  meters.wait_seconds += spent.count();
  if (!parcel) {
    note_waiting(spent);
    return std::nullopt;
  }

  advance(parcel->outcome);
  account_for(parcel->outcome);
  if (parcel->outcome.samples == 0) return std::nullopt;
  if (!engine_->cuda_device()) copy_out_small_tensors(*parcel);
  if (meters.batches++ == 0) meters.first_wait_seconds = meters.wait_seconds.load();
  meters.samples += parcel->outcome.samples;
  last_delivery_ = sys::now();
  return parcel;
}

void Pass::note_waiting(Time spent) {
  stalled_ += std::min<Time>(spent, 2 * kSlice);  // Time spent stopped is no stall.
  if (stalled_ < (stall_warnings_ + 1) * engine_->hooks_.stall_warning_period) return;
  ++stall_warnings_;
  const std::uint64_t first = engine_->settings_.order.task_at(at_.position).indices.front();
  engine_->hooks_.warn(fmt::format(
      "still waiting after {:.0f} s for the batch that begins with sample {}, {:?}; check that its "
      "storage answers and that no feedline process is stopped",
      stalled_.count(), first, engine_->source_.listing.path(first)));
}

void Pass::advance(const Outcome& outcome) {
  stalled_ = {};
  stall_warnings_ = 0;
  saw_failure_ = saw_failure_ || outcome.error;
  const Position before = std::exchange(at_.position, engine_->settings_.order.after(at_.position));
  std::shared_ptr<Feed> leftover;
  if (at_.position.epoch != before.epoch) leftover.swap(at_.feed);
  // The user may mend a file before the next epoch, so what was made ahead of that is not kept.
  if (saw_failure_) leftover.reset();
  engine_->advance(at_.pass, at_.position, std::move(leftover));
}

// Counts and logs what the task met, and throws if it gave no batch for the user.
void Pass::account_for(const Outcome& outcome) {
  Meters& meters = engine_->meters_;
  const Losses& losses = outcome.losses;
  meters.busy_seconds += outcome.busy_seconds;
  meters.read_seconds += outcome.read_seconds;
  meters.largest_batch_bytes = std::max(meters.largest_batch_bytes.load(), outcome.bytes);
  meters.sample_errors += losses.count;

  const bool skipping = engine_->source_.job.on_error == pipeline::OnError::kSkip;
  const std::string verb = skipping ? "skipped" : "replaced";
  for (const Failure& failure : losses.listed) engine_->hooks_.warn(verb + " " + failure.message);
  if (const std::uint64_t unlisted = losses.count - losses.listed.size(); unlisted > 0) {
    engine_->hooks_.warn(fmt::format("{} {} more samples of the same batch", verb, unlisted));
  }

  const std::uint64_t in_a_row = engine_->failures_in_a_row_.exchange(0) + losses.leading;
  if (outcome.error) {
    if (outcome.error->index && losses.count == 0) ++meters.sample_errors;
    throw_failure(*outcome.error);
  }
  if (in_a_row >= kMaxFailuresInARow) throw_failure(too_many_failures(losses.listed.at(0)));
  engine_->failures_in_a_row_ = outcome.samples > 0 ? losses.trailing : in_a_row;
}

}  // namespace feedline::client
