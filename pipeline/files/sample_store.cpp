#include "pipeline/files/sample_store.hpp"

#include <atomic>
#include <chrono>

namespace feedline::pipeline {
namespace {

constexpr std::uint64_t kAlignment = 64;
constexpr std::chrono::seconds kSettling{2};

std::uint64_t rounded(std::uint64_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

}  // namespace

bool is_settled(const FileStamp& stamp) {
  const auto age = std::chrono::system_clock::now().time_since_epoch() -
                   std::chrono::nanoseconds(stamp.changed_ns);
  return std::chrono::abs(age) > kSettling;
}

SampleStore::SampleStore(const std::string& name, std::uint64_t bytes, std::uint64_t samples)
    : memory_(name, bytes), samples_(samples) {}

std::uint64_t SampleStore::table_bytes(std::uint64_t samples) {
  return rounded((1 + samples) * sizeof(std::uint64_t));
}

std::uint64_t SampleStore::used_bytes() const {
  return table_bytes(samples_) + std::atomic_ref(words().front()).load(std::memory_order_relaxed);
}

bool SampleStore::has_room_for(std::uint64_t bytes) const {
  return used_bytes() + rounded(bytes) <= memory_.bytes().size();
}

std::span<const std::byte> SampleStore::find(std::uint64_t sample) const {
  if (sample >= samples_) return {};
  const std::uint64_t offset = std::atomic_ref(words()[1 + sample]).load(std::memory_order_acquire);
  if (offset == 0 || offset >= memory_.bytes().size()) return {};
  return memory_.bytes().subspan(offset);
}

std::span<std::byte> SampleStore::reserve(std::uint64_t bytes) {
  const std::atomic_ref used(words().front());
  const std::uint64_t room = memory_.bytes().size() - table_bytes(samples_);
  std::uint64_t start = used.load();
  do {
    if (start > room || rounded(bytes) > room - start) return {};
  } while (!used.compare_exchange_weak(start, start + rounded(bytes)));

  const std::uint64_t offset = table_bytes(samples_) + start;
  const std::span<std::byte> record = memory_.bytes().subspan(offset, rounded(bytes));
  if (memory_.prepare(offset, record.size())) return record;
  give_back(record);
  return {};
}

void SampleStore::publish(std::uint64_t sample, std::span<std::byte> record) {
  if (sample >= samples_) return;
  const std::uint64_t offset = record.data() - memory_.bytes().data();
  std::atomic_ref(words()[1 + sample]).store(offset, std::memory_order_release);
}

// It stays lost if another has been reserved after it.
void SampleStore::give_back(std::span<std::byte> record) {
  const std::uint64_t start = record.data() - memory_.bytes().data() - table_bytes(samples_);
  std::uint64_t end = start + record.size();
  std::atomic_ref(words().front()).compare_exchange_strong(end, start);
}

std::span<std::uint64_t> SampleStore::words() const {
  return {reinterpret_cast<std::uint64_t*>(memory_.bytes().data()), 1 + samples_};
}

}  // namespace feedline::pipeline
