#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "feedline/batch.hpp"
#include "feedline/error.hpp"
#include "feedline/options.hpp"
#include "feedline/sources.hpp"

struct CUstream_st;  // What a cudaStream_t points to.

namespace feedline {

// Gives each batch once and in order, with the same bytes as the Python loader, whatever the number
// of executors and whichever of its helper processes die. Use it from one thread at a time;
// stats(), report() and close() may be called from any.
class FEEDLINE_API Loader {
 public:
  explicit Loader(const sources::ImageList& source, const LoaderOptions& options = {});
  Loader(Loader&& other) noexcept;
  Loader& operator=(Loader&& other) noexcept;
  ~Loader();

  // The next batch, or nothing at the end of an epoch; the call after that starts the next epoch.
  //
  // On a CUDA device, `stream` is made to wait for the batch. Work queued on that stream may still
  // be reading the batch when it is destroyed, and the stream must exist until then. Work on any
  // other stream must have finished. With cudaStreamPerThread, destroy it on the thread that took
  // it.
  std::optional<Batch> next(CUstream_st* stream = nullptr);

  // The batches in a whole epoch.
  std::size_t size() const;

  // Abandons the present epoch; next() starts this one.
  void set_epoch(std::uint64_t epoch);

  // The place after the last batch delivered, as JSON. It loads at any batch size and world size.
  std::string state_dict() const;
  void load_state_dict(const std::string& json);

  // Each metric's value, under its name and labels as Prometheus writes them.
  std::map<std::string, double> stats() const;

  // What limits the loader, in words.
  std::string report() const;

  // Ends the executors. Batches already delivered stay valid.
  void close();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace feedline
