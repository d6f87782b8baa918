#pragma once

#include <optional>

#include "actors/system/process.hpp"
#include "pipeline/batch/sample_loader.hpp"

namespace feedline::worker {

// A Python that reads images with Pillow for a native executor. It is started by the first file
// that needs it. feedline/_pillow_reader.py is the other side, and describes the messages.
class PillowProcess {
 public:
  // `python` is the command of a Python executor, and may be empty.
  PillowProcess(std::vector<std::string> python, std::string settings)
      : python_(std::move(python)), settings_(std::move(settings)) {}

  // As a pipeline::PillowReader.
  pipeline::PillowImage read(std::string_view cell);

 private:
  void start();
  std::optional<pipeline::PillowImage> ask(std::string_view cell) const;

  std::vector<std::string> python_;
  std::string settings_;
  sys::Descriptor socket_;
  std::optional<sys::Process> process_;
};

}  // namespace feedline::worker
