#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "actors/protocol/failed_samples.hpp"

namespace feedline::pipeline {

// An op as it travels: its public name and its arguments.
struct OpSpec {
  std::string name;
  std::map<std::string, std::vector<double>> numbers = {};
  std::map<std::string, std::string> words = {};
  FEEDLINE_FIELDS(name, numbers, words)
};

enum class Layout : std::uint8_t { kHwc, kChw, kLast = kChw };

// One array of each batch.
struct Output {
  enum class Kind : std::uint8_t { kImage, kInt, kFloat, kLast = kFloat };

  Kind kind = Kind::kImage;
  std::uint32_t column = 0;
  std::string key = {};  // The column's name as errors give it. A list of files has none.
  std::vector<OpSpec> ops = {};
  Layout layout = Layout::kHwc;
  FEEDLINE_FIELDS(kind, column, key, ops, layout)
};

// Those of a list of files: an image and its label, from one column.
std::vector<Output> image_and_label(std::vector<OpSpec> ops, Layout layout);

// How an executor runs Pillow for the files that it cannot decode.
struct PillowSetup {
  std::string settings;             // The trainer's. If it is empty, Pillow is not to be used.
  std::vector<std::string> python;  // If it is empty, the worker's own.
  FEEDLINE_FIELDS(settings, python)
};

// All that an executor needs, beside the table, to run a job with no interpreter.
struct NativeJob {
  static NativeJob decode(std::string_view bytes);
  // The form in the first version of a source's pickle.
  static NativeJob decode_version_1(std::string_view bytes);
  std::string encode() const;

  std::vector<Output> outputs;
  std::string directory = {};  // Relative paths start here, wherever the trainer goes afterwards.
  protocol::OnError on_error = protocol::OnError::kRaise;
  bool keep_uint8 = false;  // The images travel as levels, with the lookup of their values.
  std::uint64_t cache_bytes = 0;
  std::string cache_name = {};  // The same wherever the files are the same.
  PillowSetup pillow = {};
  FEEDLINE_FIELDS(outputs, directory, on_error, keep_uint8, cache_bytes, cache_name, pillow)
};

}  // namespace feedline::pipeline
