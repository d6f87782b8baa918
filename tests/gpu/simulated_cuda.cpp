#include "tests/gpu/simulated_cuda.hpp"

#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "tests/gpu/race_detector.hpp"

namespace feedline::simulated_cuda {
namespace {

using client::EventHandle;
using client::StreamHandle;

constexpr std::chrono::milliseconds kLateness{2};
constexpr int kPoison = 0xdd;

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "simulated CUDA: %s\n", rule);
  std::abort();
}

class Stream {
 public:
  Stream() : thread_([this](const std::stop_token& stop) { serve(stop); }) {}

  RaceDetector::StreamId id() const { return id_; }

  std::shared_future<void> enqueue(std::function<void()> work) {
    const std::scoped_lock lock(mutex_);
    queued_.notify_one();
    return queue_.emplace_back(std::move(work)).get_future().share();
  }

 private:
  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (queued_.wait(lock, stop, [&] { return !queue_.empty(); })) {
      std::packaged_task<void()> work = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      work();
      lock.lock();
    }
  }

  static inline std::atomic<RaceDetector::StreamId> count = 0;

  RaceDetector::StreamId id_ = count++;  // Unlike an address, it is never used again.
  std::mutex mutex_;
  std::condition_variable_any queued_;
  std::deque<std::packaged_task<void()>> queue_;
  std::jthread thread_;
};

// Blocks of memory by their first byte.
struct Ranges : std::map<const std::byte*, std::size_t> {
  void add(const void* begin, std::size_t bytes) {
    require(emplace(static_cast<const std::byte*>(begin), bytes).second, "memory is pinned twice");
  }
  std::size_t remove(const void* begin) {
    const auto range = extract(static_cast<const std::byte*>(begin));
    require(!range.empty(), "unknown memory is freed or unpinned");
    return range.mapped();
  }
  bool hold(const void* memory, std::size_t bytes) const {
    const auto* const first = static_cast<const std::byte*>(memory);
    const auto after = upper_bound(first);
    return after != begin() && first + bytes <= std::prev(after)->first + std::prev(after)->second;
  }
};

// A place in a stream's work.
struct Record {
  std::shared_future<void> reached;
  RaceDetector::Clock clock = {};
};

struct Runtime {
  std::shared_ptr<Stream> stream(StreamHandle handle) {
    const std::scoped_lock lock(mutex);
    if (handle == nullptr && !streams.contains(handle))
      streams[handle] = std::make_shared<Stream>();
    require(streams.contains(handle), "a stream is used after its destruction");
    return streams[handle];
  }

  void launch(StreamHandle handle, const char* name, std::initializer_list<RaceDetector::Use> uses,
              std::function<void()> work) {
    const std::shared_ptr<Stream> target = stream(handle);
    const std::scoped_lock lock(mutex);
    races.queue(target->id(), name, uses);
    target->enqueue(std::move(work));
  }

  Record record(Stream& target) {
    const std::scoped_lock lock(mutex);
    return {target.enqueue([] {}), races.record(target.id())};
  }

  void wait_for(const Record& place) {
    place.reached.wait();
    const std::scoped_lock lock(mutex);
    races.note_happened(place.clock);
  }

  // The caller holds the mutex.
  void give_up(Ranges& ranges, const void* memory) {
    races.use_on_host("freeing or unpinning", {memory, ranges.remove(memory), true});
  }

  Record last_record(EventHandle event) {
    const std::scoped_lock lock(mutex);
    require(events.contains(event), "an event is used after its destruction");
    return *events[event];
  }

  void require_memory(const Ranges& ranges, const void* memory, std::size_t bytes,
                      const char* rule) {
    const std::scoped_lock lock(mutex);
    require(ranges.hold(memory, bytes), rule);
  }

  void synchronize_device() {
    std::unique_lock lock(mutex);
    const auto all = streams;
    lock.unlock();
    for (const auto& [handle, each] : all) wait_for(record(*each));
  }

  std::mutex mutex;
  std::map<StreamHandle, std::shared_ptr<Stream>> streams;
  std::map<EventHandle, std::unique_ptr<Record>> events;
  RaceDetector races;
  Ranges device;
  Ranges pinned;
  std::atomic<bool> pinning_refused = false;
  std::atomic<bool> allocation_fails = false;
};

Runtime& runtime() {
  static auto* const instance = new Runtime;  // Like CUDA's, it outlives static destructors.
  return *instance;
}

class SimulatedDevice : public client::DeviceApi {
 public:
  int ordinal() const override { return 0; }

  StreamHandle create_stream() override {
    const auto stream = std::make_shared<Stream>();
    const std::scoped_lock lock(cuda_.mutex);
    return (cuda_.streams[stream.get()] = stream).get();
  }
  // As in CUDA, work that is still queued goes on.
  void destroy_stream(StreamHandle stream) noexcept override {
    const std::shared_ptr<Stream> ended = cuda_.stream(stream);
    const std::shared_future<void> drained = ended->enqueue([] {});
    std::thread([ended, drained] { drained.wait(); }).detach();
    const std::scoped_lock lock(cuda_.mutex);
    cuda_.streams.erase(stream);
  }
  void synchronize(StreamHandle stream) noexcept override {
    cuda_.wait_for(cuda_.record(*cuda_.stream(stream)));
  }

  EventHandle create_event() override {
    std::promise<void> never_recorded;  // Which counts as having happened.
    never_recorded.set_value();
    auto event = std::make_unique<Record>(Record{never_recorded.get_future()});
    const EventHandle handle = event.get();
    const std::scoped_lock lock(cuda_.mutex);
    cuda_.events[handle] = std::move(event);
    return handle;
  }
  void destroy_event(EventHandle event) noexcept override {
    const std::scoped_lock lock(cuda_.mutex);
    cuda_.events.erase(event);
  }
  void record(EventHandle event, StreamHandle stream) override {
    const Record place = cuda_.record(*cuda_.stream(stream));
    const std::scoped_lock lock(cuda_.mutex);
    *cuda_.events.at(event) = place;
  }
  void make_wait(StreamHandle stream, EventHandle event) override {
    const Record place = cuda_.last_record(event);
    const std::shared_ptr<Stream> waiter = cuda_.stream(stream);
    const std::scoped_lock lock(cuda_.mutex);
    cuda_.races.make_wait(waiter->id(), place.clock);
    waiter->enqueue([reached = place.reached] { reached.wait(); });
  }
  bool has_happened(EventHandle event) override {
    const Record place = cuda_.last_record(event);
    if (place.reached.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
    cuda_.wait_for(place);
    return true;
  }
  void wait_for(EventHandle event) override { cuda_.wait_for(cuda_.last_record(event)); }

  void* allocate(std::size_t bytes) override {
    if (cuda_.allocation_fails.exchange(false)) throw Error("simulated CUDA is out of memory");
    return new_block(cuda_.device, bytes);
  }
  void free(void* memory) noexcept override {
    cuda_.synchronize_device();
    delete_block(cuda_.device, memory);
  }
  void* allocate_pinned(std::size_t bytes) override { return new_block(cuda_.pinned, bytes); }
  void free_pinned(void* memory) noexcept override { delete_block(cuda_.pinned, memory); }
  bool pin(void* memory, std::size_t bytes) override {
    if (cuda_.pinning_refused) return false;
    const std::scoped_lock lock(cuda_.mutex);
    cuda_.pinned.add(memory, bytes);
    return true;
  }
  void unpin(void* memory) noexcept override {
    const std::scoped_lock lock(cuda_.mutex);
    cuda_.give_up(cuda_.pinned, memory);
  }

  void copy_to_host(void* to, const void* from, std::size_t bytes, StreamHandle stream) override {
    cuda_.launch(
        stream, "a download", {{from, bytes, false}, {to, bytes, true}}, [=, &cuda = cuda_] {
          std::this_thread::sleep_for(kLateness);
          cuda.require_memory(cuda.pinned, to, bytes, "a copy runs into memory that is not pinned");
          std::memcpy(to, from, bytes);
        });
  }
  void copy_to_device(void* to, const void* from, std::size_t bytes, StreamHandle stream) override {
    cuda_.launch(stream, "an upload", {{from, bytes, false}, {to, bytes, true}},
                 [=, &cuda = cuda_] {
                   std::this_thread::sleep_for(kLateness);
                   cuda.require_memory(cuda.pinned, from, bytes,
                                       "a copy runs from memory that is not pinned");
                   std::memcpy(to, from, bytes);
                 });
  }
  // The real kernel's body, with a number of threads that does not divide evenly into channels.
  void normalize(const client::NormalizeLaunch& launch, StreamHandle stream) override {
    const RaceDetector::Use levels{launch.levels, launch.count, false};
    const RaceDetector::Use values{launch.values, launch.count * launch.value_bytes, true};
    cuda_.launch(stream, "normalising", {levels, values}, [launch] {
      constexpr std::uint64_t kThreads = 256;
      std::this_thread::sleep_for(kLateness);
      for (std::uint64_t thread = 0; thread < kThreads; ++thread) {
        client::normalize_share(launch, launch.table, thread, kThreads);
      }
    });
  }

 private:
  void* new_block(Ranges& ranges, std::size_t bytes) {
    void* const memory = std::memset(::operator new (bytes, std::align_val_t{256}), kPoison, bytes);
    const std::scoped_lock lock(cuda_.mutex);
    ranges.add(memory, bytes);
    return memory;
  }
  void delete_block(Ranges& ranges, void* memory) {
    const std::scoped_lock lock(cuda_.mutex);
    cuda_.give_up(ranges, memory);
    ::operator delete (memory, std::align_val_t{256});
  }

  Runtime& cuda_ = runtime();
};

}  // namespace

Census census() {
  Runtime& cuda = runtime();
  const std::scoped_lock lock(cuda.mutex);
  return {cuda.streams.size() - cuda.streams.count(nullptr), cuda.events.size(), cuda.device.size(),
          cuda.pinned.size()};
}

void enqueue(StreamHandle stream, std::function<void()> work) {
  runtime().stream(stream)->enqueue(std::move(work));
}

void copy_in_kernel(void* to, const void* from, std::size_t bytes, StreamHandle stream) {
  if (bytes == 0) return;
  runtime().launch(stream, "a kernel", {{from, bytes, false}, {to, bytes, true}},
                   [=] { std::memcpy(to, from, bytes); });
}

void reuse(void* memory, std::size_t bytes, StreamHandle stream) {
  runtime().launch(stream, "another use of a free block", {{memory, bytes, true}},
                   [=] { std::memset(memory, kPoison, bytes); });
}

void synchronize_device() { runtime().synchronize_device(); }

std::string take_races() {
  const std::scoped_lock lock(runtime().mutex);
  return runtime().races.take_races();
}

void refuse_pinning(bool refuse) { runtime().pinning_refused = refuse; }
void fail_next_allocation() { runtime().allocation_fails = true; }

extern "C" FEEDLINE_API client::DeviceApi* feedline_open_device(int ordinal) {
  if (ordinal > 0) throw Error("there is no device cuda:" + std::to_string(ordinal));
  return new SimulatedDevice;
}

}  // namespace feedline::simulated_cuda
