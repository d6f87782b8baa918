#pragma once

#include <string>

#include "pipeline/files/sample_store.hpp"

namespace feedline::pipeline {

// A source's decoded images, which the processes of one host share.
class ImageCache {
 public:
  // The pixels follow it.
  struct Image {
    FileStamp stamp;
    Size size;

    Pixels pixels() const { return {reinterpret_cast<const std::uint8_t*>(this + 1), size, true}; }
  };

  // `name` stands for the source's files, of which there are `samples`.
  ImageCache(const std::string& name, std::uint64_t bytes, std::uint64_t samples);

  // The smallest that can hold anything.
  static std::uint64_t table_bytes(std::uint64_t samples) {
    return SampleStore::table_bytes(samples);
  }

  std::uint64_t used_bytes() const { return store_.used_bytes(); }

  const Image* find(std::uint64_t index) const;
  bool wants(const FileStamp& stamp, Size size) const;

  // Decodes the whole image into the cache. Null if there is no room.
  const Image* add(std::uint64_t index, const FileStamp& stamp, Decoder& decoder, Scratch& scratch);

 private:
  SampleStore store_;
};

}  // namespace feedline::pipeline
