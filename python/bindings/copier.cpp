#include "trainer_client/staging/copier.hpp"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <mutex>

#include "actors/system/process_local.hpp"
#include "python/bindings/bridge.hpp"

namespace feedline::python {
namespace {

using client::Copier;
using client::DeviceApi;
using Answer = client::PinnedSlots::Answer;

void* as_pointer(std::uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// The end of one batch's copies.
struct Event {
  std::shared_ptr<DeviceApi> api;
  std::shared_ptr<void> handle;
};

// Its calls may wait for the device, so they run without the GIL.
class PythonCopier {
 public:
  explicit PythonCopier(int ordinal)
      : api_(client::open_cuda_device(ordinal)), copier_(sys::make_process_local<Copier>(api_)) {}
  PythonCopier(const PythonCopier&) = delete;
  PythonCopier& operator=(const PythonCopier&) = delete;
  ~PythonCopier() {
    without_gil([&] { copier_.reset(); });
  }

  Answer pin(const Slot& slot) {
    Answer answer{};
    alone([&] { answer = copier_->pin(slot.segment); });
    return answer;
  }

  Event copy(bool to_device, const Slot& slot,
             const std::vector<std::tuple<std::uintptr_t, std::uint64_t, std::uint64_t>>& places,
             std::uintptr_t stream, nb::object tensors) {
    std::vector<Copier::Piece> pieces;
    pieces.reserve(places.size());
    for (const auto& [address, offset, bytes] : places) {
      pieces.push_back({as_pointer(address), offset, bytes});
    }
    const std::vector<std::shared_ptr<void>> owners{slot.segment, slot.loan,
                                                    share(std::move(tensors))};
    const auto direction = to_device ? Copier::Direction::kToDevice : Copier::Direction::kToHost;
    Event event{api_, nullptr};
    alone([&] {
      event.handle = copier_->copy(direction, *slot.segment, pieces, as_pointer(stream), owners);
    });
    return event;
  }

  void release_finished() {
    alone([&] { copier_->release_finished(); });
  }

 private:
  void alone(const std::function<void()>& work) {
    without_gil([&] {
      const std::scoped_lock lock(mutex_);
      work();
    });
  }

  std::shared_ptr<DeviceApi> api_;
  std::mutex mutex_;
  std::shared_ptr<Copier> copier_;
};

}  // namespace

void bind_copier(nb::module_& module) {
  nb::enum_<Answer>(module, "Pinning")
      .value("pinned", Answer::kPinned)
      .value("first_refusal", Answer::kFirstRefusal)
      .value("refused", Answer::kRefused);

  nb::class_<Event>(module, "Event")
      .def("has_happened",
           [](const Event& self) { return self.api->has_happened(self.handle.get()); })
      .def("wait",
           [](const Event& self) { without_gil([&] { self.api->wait_for(self.handle.get()); }); })
      .def("hold_back", [](const Event& self, std::uintptr_t stream) {
        self.api->make_wait(as_pointer(stream), self.handle.get());
      });

  nb::class_<PythonCopier>(module, "Copier")
      .def(nb::init<int>())
      .def("pin", &PythonCopier::pin)
      .def("copy", &PythonCopier::copy)
      .def("release_finished", &PythonCopier::release_finished);
}

}  // namespace feedline::python
