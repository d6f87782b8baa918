#include "pipeline/codecs/jpeg_scan_data.hpp"

#include <algorithm>
#include <cstring>

namespace feedline::pipeline {

void ScanData::clear() {
  interval_ends_.clear();
  runs_.clear();
  last_run_asked_ = 0;
}

void ScanData::append(Bytes part, std::size_t interval) {
  std::uint8_t* out = buffer_ + size();
  const std::uint8_t* in = part.data();
  const std::uint8_t* const end = in + std::min(part.size(), scan_.size() + kOverlapBytes - size());
  while (in != end) {
    runs_.push_back(
        {static_cast<std::size_t>(out - buffer_), static_cast<std::size_t>(in - scan_.data())});
    const auto* escape = static_cast<const std::uint8_t*>(std::memchr(in, 0xff, end - in));
    if (escape == nullptr) escape = end;
    out = std::copy(in, escape, out);
    if (escape == end) break;
    in = std::find_if(escape, end, [](std::uint8_t byte) { return byte != 0xff; });
    // A part may end among the 0xffs that pad an escape.
    const std::uint8_t marker = in == end ? 0 : *in++;
    if (marker == 0) {
      *out++ = 0xff;
    } else if (marker == JPEG_RST0 + interval++ % 8) {
      interval_ends_.push_back(out - buffer_);
    } else {
      break;
    }
  }
  interval_ends_.push_back(out - buffer_);
  std::fill_n(out, kOverrunBytes, 0);
}

std::size_t ScanData::offset_in_scan(std::size_t offset) {
  std::size_t& run = last_run_asked_;
  while (run + 1 < runs_.size() && runs_[run + 1].offset <= offset) ++run;
  return runs_.empty() ? 0 : runs_[run].offset_in_scan + offset - runs_[run].offset;
}

}  // namespace feedline::pipeline
