#include "pipeline/files/index_store.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "actors/system/host.hpp"

namespace feedline::pipeline {
namespace {

constexpr std::uint64_t kFileBytesPerByte = 100;
constexpr std::uint64_t kMemoryBytesPerByte = 32;
constexpr std::uint64_t kLeastFileBytes = 8 << 10U;  // A smaller file cannot pay for an index.
constexpr std::uint64_t kMostBytesPerFile = 64 << 10U;

// A dataset may be made of thousands of sources, and they must not use up its descriptors.
constexpr int kMaxStores = 64;
std::atomic<int> stores = 0;

// The index follows it.
struct Header {
  std::uint64_t fingerprint;
  std::uint64_t bytes;
};

std::uint64_t most_bytes() {
  static const std::uint64_t memory = sys::available_resources().memory_bytes;
  rlimit addresses{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(RLIMIT_AS, &addresses);
  return std::min(IndexStore::kMaxBytes,
                  std::min<std::uint64_t>(memory, addresses.rlim_cur) / kMemoryBytesPerByte);
}

Bytes index_in(std::span<const std::byte> record, std::uint64_t fingerprint) {
  Header header{};
  if (record.size() < sizeof header) return {};
  std::memcpy(&header, record.data(), sizeof header);
  if (header.fingerprint != fingerprint || header.bytes > record.size() - sizeof header) return {};
  return {reinterpret_cast<const std::uint8_t*>(record.data() + sizeof header), header.bytes};
}

}  // namespace

std::shared_ptr<IndexStore> IndexStore::make(const std::string& name, std::uint64_t samples) try {
  const std::uint64_t table = SampleStore::table_bytes(samples);
  const std::uint64_t bytes = std::min(most_bytes(), table + samples * kMostBytesPerFile);
  if (stores >= kMaxStores || table > bytes / 2) return nullptr;
  return std::make_shared<IndexStore>(name, bytes, samples);
} catch (const std::runtime_error&) {
  return nullptr;
}

IndexStore::IndexStore(const std::string& name, std::uint64_t bytes, std::uint64_t samples)
    : name_("index1-" + name + "-" + std::to_string(samples)),
      bytes_(bytes),
      samples_(samples),
      claim_(sys::HostMemory::claim(name_, bytes)) {
  ++stores;
}

IndexStore::~IndexStore() { --stores; }

Indexing IndexStore::indexing_for(std::uint64_t sample, const FileStamp& stamp, Bytes content) {
  if (content.size() < kLeastFileBytes || !is_jpeg(content)) return {};
  SampleStore* const store = records();
  if (store == nullptr) return {};
  const std::uint64_t fingerprint = stamp.fingerprint();
  if (const Bytes known = index_in(store->find(sample), fingerprint); !known.empty())
    return {known};

  const std::uint64_t budget = std::min(content.size() / kFileBytesPerByte, kMostBytesPerFile / 2);
  // An index can pass its budget, and one that does not fit would be made in every epoch.
  if (!is_settled(stamp) || !store->has_room_for(sizeof(Header) + 2 * budget)) return {};
  const auto keep = [=](Bytes index) {
    const Header header{fingerprint, index.size()};
    const std::span<std::byte> record = store->reserve(sizeof header + index.size());
    if (record.empty()) return;
    std::memcpy(record.data(), &header, sizeof header);
    std::memcpy(record.data() + sizeof header, index.data(), index.size());
    store->publish(sample, record);
  };
  return {{}, budget, keep};
}

SampleStore* IndexStore::records() {
  std::call_once(opened_, [this] {
    try {
      records_.emplace(name_, bytes_, samples_);
    } catch (const std::runtime_error&) {
      // Files are then read from their starts.
    }
  });
  return records_ ? &*records_ : nullptr;
}

}  // namespace feedline::pipeline
