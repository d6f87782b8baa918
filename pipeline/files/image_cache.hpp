#pragma once

#include <span>
#include <string>

#include "actors/system/host_memory.hpp"
#include "pipeline/files/local_storage.hpp"

namespace feedline::pipeline {

// A source's decoded images, which the processes of one host share.
//
// Its memory holds the count of bytes used, then each sample's offset or 0, then the images. An
// image is whole before its offset is published and never changes afterwards, so nothing is locked
// and any process may die at any time. Nothing is evicted: under a shuffle, whichever images it
// holds are equally likely to be wanted.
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
  static std::uint64_t table_bytes(std::uint64_t samples);

  std::uint64_t used_bytes() const;

  const Image* find(std::uint64_t index) const;
  bool wants(const FileStamp& stamp, Size size) const;

  // Decodes the whole image into the cache. Null if there is no room.
  const Image* add(std::uint64_t index, const FileStamp& stamp, Decoder& decoder, Scratch& scratch);

 private:
  std::span<std::uint64_t> words() const;

  sys::HostMemory memory_;
  std::uint64_t samples_;
};

}  // namespace feedline::pipeline
