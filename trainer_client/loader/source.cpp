#include "trainer_client/loader/source.hpp"

#include <fmt/format.h>
#include <sodium.h>

#include <filesystem>

#include "pipeline/render/image_loader.hpp"

namespace feedline::client {
namespace {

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

pipeline::NativeJob new_job(const pipeline::Listing& files, std::vector<pipeline::OpSpec> ops,
                            pipeline::Layout layout, std::uint64_t cache_bytes) {
  std::error_code removed;  // Which matters only to relative paths, and they fail as they are read.
  pipeline::NativeJob job{std::move(ops), layout, std::filesystem::current_path(removed)};
  job.cache_bytes = cache_bytes;
  if (cache_bytes > 0) {
    for (const unsigned char byte : digest_of(files.bytes(), job.directory)) {
      job.cache_name += fmt::format("{:02x}", byte);
    }
  }
  return job;
}

}  // namespace

Source::Source(const pipeline::Listing& files, std::vector<pipeline::OpSpec> ops,
               pipeline::Layout layout, std::uint64_t cache_bytes)
    : Source(files, new_job(files, std::move(ops), layout, cache_bytes)) {}

Source::Source(pipeline::Listing files, pipeline::NativeJob definition)
    : listing(std::move(files)),
      job(std::move(definition)),
      values(pipeline::Recipe(job.ops).values()),
      cache(pipeline::open_cache(job, listing.size())) {}

std::string Source::listing_digest() const { return digest_of(listing.bytes()); }

}  // namespace feedline::client
