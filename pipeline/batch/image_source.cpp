#include "pipeline/batch/image_source.hpp"

#include <fmt/format.h>
#include <sodium.h>

#include <filesystem>

#include "actors/system/host.hpp"

namespace feedline::pipeline {
namespace {

constexpr protocol::Time kCheckAllowance{0.25};  // In all, however quickly batches are made.

std::string digest_of(std::span<const std::byte> bytes, std::string_view more = {}) {
  std::string digest(crypto_generichash_BYTES, '\0');
  ::crypto_generichash_state state;
  ::crypto_generichash_init(&state, nullptr, 0, digest.size());
  for (const auto piece : {bytes, std::as_bytes(std::span(more))}) {
    ::crypto_generichash_update(&state, reinterpret_cast<const unsigned char*>(piece.data()),
                                piece.size());
  }
  ::crypto_generichash_final(&state, reinterpret_cast<unsigned char*>(digest.data()),
                             digest.size());
  return digest;
}

NativeJob new_job(const Listing& files, std::vector<OpSpec> ops, Layout layout,
                  std::uint64_t cache_bytes) {
  std::error_code removed;  // Which matters only to relative paths, and they fail as they are read.
  NativeJob job{std::move(ops), layout, std::filesystem::current_path(removed)};
  job.cache_bytes = cache_bytes;
  if (cache_bytes > 0) {
    for (const unsigned char byte : digest_of(files.bytes(), job.directory)) {
      job.cache_name += fmt::format("{:02x}", byte);
    }
  }
  return job;
}

}  // namespace

ImageSource::ImageSource(const Listing& files, std::vector<OpSpec> ops, Layout layout,
                         std::uint64_t cache_bytes)
    : ImageSource(files, new_job(files, std::move(ops), layout, cache_bytes)) {}

ImageSource::ImageSource(Listing files, NativeJob definition)
    : listing(std::move(files)), job(std::move(definition)) {
  [[maybe_unused]] const Recipe checked(job.ops);
  if (job.cache_bytes == 0) return;
  if (const auto least = ImageCache::table_bytes(listing.size()); job.cache_bytes < least) {
    throw std::invalid_argument(
        fmt::format("cache_bytes must be 0 or at least {} for {} samples, got {}", least,
                    listing.size(), job.cache_bytes));
  }
  cache = std::make_shared<ImageCache>(job.cache_name, job.cache_bytes, listing.size());
}

std::string ImageSource::listing_digest() const { return digest_of(listing.bytes()); }

CachedReader ImageSource::open_files() const {
  const std::uint64_t memory = cache ? sys::available_resources().memory_bytes : 0;
  if (job.cache_bytes > memory) {
    throw BatchFault(
        fmt::format("cache_bytes is {}, and the executor's host has {} bytes of memory; lower it",
                    job.cache_bytes, memory));
  }
  return {listing, job.directory, cache};
}

protocol::Failure ImageSource::failure_of(std::uint64_t index,
                                          const std::exception_ptr& cause) const {
  try {
    std::rethrow_exception(cause);
  } catch (const std::runtime_error& error) {
    const std::string_view path = listing.path(index);
    const auto* const system = dynamic_cast<const std::system_error*>(&error);
    const bool is_missing =
        system != nullptr && system->code() == std::errc::no_such_file_or_directory;
    return {index, fmt::format("sample {}, {:?}: {}", index, path, error.what()),
            is_missing ? (std::filesystem::path(job.directory) / path).string() : ""};
  }
}

std::string ImageSource::describe_step(std::optional<std::uint64_t> step,
                                       std::uint64_t first) const {
  const bool is_known = step && *step < listing.size();
  return fmt::format("{}sample {}, {:?}", is_known ? "" : "the batch that begins with ",
                     is_known ? *step : first, listing.path(is_known ? *step : first));
}

bool StampCheck::is_unchanged(const ImageSource& source, std::span<const std::uint64_t> indices,
                              std::uint64_t stamps, double busy_seconds, bool is_remote) {
  const std::filesystem::path directory = source.job.directory;
  const protocol::Time start = sys::now();
  const auto deadline = start + std::max(protocol::Time(busy_seconds), kCheckAllowance) - spent_;
  std::uint64_t found = 0;
  for (const std::uint64_t index : indices) {
    if (const auto stamp = stamp_of(directory / source.listing.path(index)))
      found += stamp->fingerprint();
    if (sys::now() > deadline) return false;
  }
  spent_ += sys::now() - start;
  return found == stamps || (is_remote && found == 0);
}

}  // namespace feedline::pipeline
