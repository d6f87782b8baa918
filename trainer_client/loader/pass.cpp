#include "trainer_client/loader/pass.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "actors/system/host.hpp"
#include "pipeline/render/image_file.hpp"
#include "trainer_client/loader/host_feeds.hpp"

namespace feedline::client {

using namespace protocol;

namespace {

constexpr Time kCheckAllowance{0.25};  // For each pass, however quickly batches are made.

// A file that only the worker lacks is no bad sample, so `on_error` does not hide it.
void blame(Failure& failure, const std::string& worker) {
  std::error_code ignored;
  if (!failure.missing_path.empty() && std::filesystem::exists(failure.missing_path, ignored)) {
    throw Error(fmt::format(
        "{:?} is on this host but not on {}; mount the data at the same path on every worker",
        failure.missing_path, worker));
  }
  failure.message += " (on " + worker + ")";
}

}  // namespace

Pass::Pass(std::shared_ptr<Engine> engine)
    : engine_(std::move(engine)),
      at_(engine_->start_pass()),
      stopwatch_(engine_->monitor_, engine_->hooks_.stall_warning_period) {}

std::optional<Parcel> Pass::poll(StreamHandle stream) {
  stopwatch_.start();
  engine_->require_open();
  for (const std::string& notice : engine_->monitor_->take_notices()) engine_->hooks_.warn(notice);
  std::optional<Parcel> parcel = std::exchange(glimpsed_, std::nullopt);
  if (!parcel) parcel = take(Stopwatch::kSlice, stream);
  if (!parcel) {
    if (stopwatch_.is_stalled()) warn_of_stall();
    return std::nullopt;
  }

  stopwatch_.stop(parcel->outcome.samples, parcel->device_wait);
  advance(parcel->outcome);
  account_for(parcel->outcome, parcel->worker);
  if (parcel->outcome.samples == 0) return std::nullopt;
  return parcel;
}

const Parcel* Pass::glimpse() {
  if (!glimpsed_ && !is_over()) glimpsed_ = take({}, nullptr);
  const bool is_batch = glimpsed_ && !glimpsed_->outcome.error && glimpsed_->outcome.samples > 0;
  return is_batch ? &*glimpsed_ : nullptr;
}

std::optional<Parcel> Pass::take(std::chrono::milliseconds timeout, StreamHandle stream) {
  std::optional<Parcel> parcel = at_.feed->take(timeout, stream);
  if (parcel && at_.begun_early > 0) {
    --at_.begun_early;
    if (!is_current(parcel->outcome)) {
      at_.feed = engine_->open_feed(at_.position);
      at_.begun_early = 0;
      return std::nullopt;
    }
  }
  if (parcel && !engine_->cuda_device()) copy_out_of_slot(*parcel);
  return parcel;
}

// Whether the next batch's files are as they were when it was made. Where the storage is so slow
// that looking costs more than making a batch again, the answer is no.
bool Pass::is_current(const Outcome& outcome) {
  const Source& source = engine_->source_;
  const std::filesystem::path directory = source.job.directory;
  const Time start = sys::now();
  const Time deadline = start + std::max(Time(outcome.busy_seconds), kCheckAllowance) - checking_;
  std::uint64_t stamps = 0;
  for (const std::uint64_t index : engine_->settings_.order.task_at(at_.position).indices) {
    if (const auto stamp = pipeline::stamp_of(directory / source.listing.path(index))) {
      stamps += stamp->fingerprint();
    }
    if (sys::now() > deadline) return false;
  }
  checking_ += sys::now() - start;
  const bool only_workers_have_them = engine_->settings_.pool && stamps == 0;
  return stamps == outcome.files.stamps || only_workers_have_them;
}

void Pass::warn_of_stall() {
  const Holdup holdup = at_.feed->inspect().value_or(Holdup{});
  const std::string start =
      fmt::format("still waiting after {:.0f} s", stopwatch_.stalled().count());
  if (!holdup.pool_trouble.empty()) return engine_->hooks_.warn(start + ": " + holdup.pool_trouble);
  const pipeline::Listing& listing = engine_->source_.listing;
  const bool is_known = holdup.seen.sample && *holdup.seen.sample < listing.size();
  const std::uint64_t index = is_known
                                  ? *holdup.seen.sample
                                  : engine_->settings_.order.task_at(at_.position).indices.front();
  engine_->hooks_.warn(
      fmt::format("{} for {}sample {}, {:?}{}{}; check that its storage answers and that "
                  "no feedline process is stopped",
                  start, is_known ? "" : "the batch that begins with ", index, listing.path(index),
                  holdup.worker.empty() ? "" : ", on ", holdup.worker));
}

void Pass::advance(const Outcome& outcome) {
  saw_failure_ = saw_failure_ || outcome.error;
  const Position before = std::exchange(at_.position, engine_->settings_.order.after(at_.position));
  std::shared_ptr<Feed> leftover;
  if (at_.position.epoch != before.epoch) leftover.swap(at_.feed);
  // The user may mend a file before the next epoch, so what was made ahead of that is not kept.
  if (saw_failure_) leftover.reset();
  engine_->advance(at_.pass, at_.position, std::move(leftover));
}

// Counts and logs what the task met, and throws if it gave no batch for the user.
void Pass::account_for(Outcome& outcome, const std::string& worker) {
  if (!worker.empty()) {
    for (Failure& failure : outcome.losses.listed) blame(failure, worker);
    if (outcome.error) blame(*outcome.error, worker);
  }
  Meters& meters = engine_->monitor_->meters;
  const Losses& losses = outcome.losses;
  meters.count_work(1, outcome.bytes, outcome.busy_seconds, outcome.sample_seconds);
  meters.count_files(outcome.files);
  meters.count_losses(losses.count);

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
