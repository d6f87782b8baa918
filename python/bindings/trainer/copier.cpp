#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <mutex>

#include "actors/system/process_local.hpp"
#include "python/bindings/trainer/bridge.hpp"
#include "trainer_client/staging/stager.hpp"

namespace feedline::python {
namespace {

using client::Copier;
using client::DeviceApi;

// The fields of feedline._trainer.devices.cuda_memory.Piece.
using Piece = std::tuple<std::uintptr_t, std::uint64_t, std::uintptr_t,
                         std::optional<protocol::TableLookup>, std::uintptr_t>;

std::byte* as_pointer(std::uintptr_t address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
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
  ~PythonCopier() {
    without_gil([&] { copier_.reset(); });
  }

  bool pin(const Slot& slot) {
    bool is_pinned = false;
    alone([&] { is_pinned = copier_->pin(slot.segment); });
    return is_pinned;
  }

  Event copy(bool to_device, const Slot& slot, const std::vector<Piece>& described,
             std::uintptr_t stream, nb::object tensors) {
    std::vector<Copier::Piece> pieces;
    pieces.reserve(described.size());
    for (const auto& [host, bytes, device, lookup, values] : described) {
      pieces.push_back({{as_pointer(host), bytes},
                        as_pointer(device),
                        lookup ? &*lookup : nullptr,
                        as_pointer(values)});
    }
    const Copier::Owners owners{slot.segment, slot.loan, share(std::move(tensors))};
    Event event{api_, nullptr};
    alone([&] {
      event.handle = to_device ? copier_->upload(slot.segment, pieces, as_pointer(stream), owners)
                               : copier_->download(pieces, as_pointer(stream), owners);
    });
    return event;
  }

  // Gives the seconds for which it has held the trainer back, and whether pinning was refused.
  nb::tuple release_finished() {
    double seconds = 0;
    bool was_refused = false;
    alone([&] {
      copier_->release_finished();
      seconds = copier_->take_wait().count();
      was_refused = copier_->was_refused();
    });
    return nb::make_tuple(seconds, was_refused);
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
  module.attr("BATCHES_AHEAD") = client::kBatchesAhead;
  module.attr("PINNING_REFUSED") = client::kPinningRefused;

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
