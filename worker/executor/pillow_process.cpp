#include "worker/executor/pillow_process.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>

#include "actors/system/unix_socket.hpp"

namespace feedline::worker {
namespace {

// Calls send() or recv() until all the bytes have gone through. False if the other side has ended.
template <class Call, class Byte>
bool transfer(Call call, int socket, std::span<Byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t done = TEMP_FAILURE_RETRY(call(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL));
    if (done <= 0) return false;
    bytes = bytes.subspan(done);
  }
  return true;
}

}  // namespace

// An end may be no fault of the file's, as when the host is short of memory, so it gets two tries.
pipeline::PillowImage PillowProcess::read(std::string_view cell) {
  if (python_.empty()) {
    throw std::runtime_error("is not on this worker; start it with `feedline worker`");
  }
  std::string ending;
  for (int tries = 0; tries < 2; ++tries) {
    if (!process_) start();
    if (std::optional<pipeline::PillowImage> image = ask(cell)) return std::move(*image);
    socket_ = {};
    if (!process_->ends_within(std::chrono::seconds(2))) process_->kill_group();
    ending = process_->reap();
    process_.reset();
  }
  throw std::runtime_error(ending + " as it tried");
}

void PillowProcess::start() try {
  auto [ours, theirs] = sys::socket_pair();
  ::fcntl(ours.get(), F_SETFL, 0);  // So that it blocks.
  std::vector<std::string> environment{"FEEDLINE_PILLOW_READER=" + settings_};
  for (char* const* variable = environ; *variable != nullptr; ++variable) {
    environment.emplace_back(*variable);
  }
  process_.emplace(python_.front(), std::vector(python_.begin() + 1, python_.end()),
                   std::vector{theirs.get()}, std::move(environment));
  socket_ = std::move(ours);
} catch (const std::system_error& error) {
  throw pipeline::BatchFault(std::string("a file needs Pillow, which could not be run: ") +
                             error.what());
}

std::optional<pipeline::PillowImage> PillowProcess::ask(std::string_view cell) const {
  const std::array<std::uint64_t, 1> length{cell.size()};
  std::array<std::int32_t, 2> sides{};
  const int socket = socket_.get();
  if (!transfer(::send, socket, std::as_bytes(std::span<const std::uint64_t>(length))) ||
      !transfer(::send, socket, std::span(cell)) ||
      !transfer(::recv, socket, std::as_writable_bytes(std::span<std::int32_t>(sides)))) {
    return std::nullopt;
  }
  pipeline::PillowImage image{{sides[0], sides[1]}, {}};
  const bool is_refusal = image.size.width == 0;
  image.rgb.resize(is_refusal ? sides[1] : image.size.pixels() * pipeline::kChannels);
  if (!transfer(::recv, socket, std::span(image.rgb))) return std::nullopt;
  if (is_refusal) throw std::runtime_error(std::string(image.rgb.begin(), image.rgb.end()));
  return image;
}

}  // namespace feedline::worker
