#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "actors/system/host_memory.hpp"
#include "pipeline/files/local_storage.hpp"

namespace feedline::pipeline {

// Whether a record may be made of this file. File systems keep times coarsely, so a newer one could
// change again and keep its stamp.
bool is_settled(const FileStamp& stamp);

// A record of bytes for each sample of a source, which the processes of one host share.
//
// Its memory holds the count of bytes used, then each sample's offset or 0, then the records. A
// record is whole before its offset is published and never changes afterwards, so nothing is locked
// and any process may die at any time. Nothing is evicted: under a shuffle, whichever records it
// holds are equally likely to be wanted.
class SampleStore {
 public:
  // `name` stands for the source's files and for the form of a record. Throws std::system_error.
  SampleStore(const std::string& name, std::uint64_t bytes, std::uint64_t samples);

  // The smallest that can hold anything.
  static std::uint64_t table_bytes(std::uint64_t samples);

  std::uint64_t used_bytes() const;
  bool has_room_for(std::uint64_t bytes) const;

  // From the start of the sample's record to the end of the memory. Empty if it has none.
  std::span<const std::byte> find(std::uint64_t sample) const;

  // Room for one record, aligned to 64 bytes. Empty if there is none.
  std::span<std::byte> reserve(std::uint64_t bytes);

  // Each takes what reserve() gave. The record replaces any that the sample had.
  void publish(std::uint64_t sample, std::span<std::byte> record);
  void give_back(std::span<std::byte> record);

 private:
  std::span<std::uint64_t> words() const;

  sys::HostMemory memory_;
  std::uint64_t samples_;
};

}  // namespace feedline::pipeline
