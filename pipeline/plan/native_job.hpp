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

// All that an executor needs, beside the listing, to run a job with no interpreter.
struct NativeJob {
  static NativeJob decode(std::string_view bytes);
  std::string encode() const;

  std::vector<OpSpec> ops;
  Layout layout = Layout::kHwc;
  std::string directory = {};  // Relative paths start here, wherever the trainer goes afterwards.
  protocol::OnError on_error = protocol::OnError::kRaise;
  bool keep_uint8 = false;  // The images travel as levels, with the lookup of their values.
  std::uint64_t cache_bytes = 0;
  std::string cache_name = {};  // The same wherever the files are the same.
  bool unused = false;          // Sources that users have pickled hold this field.
  FEEDLINE_FIELDS(ops, layout, directory, on_error, keep_uint8, cache_bytes, cache_name, unused)
};

}  // namespace feedline::pipeline
