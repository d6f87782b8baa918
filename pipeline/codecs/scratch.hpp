#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace feedline::pipeline {

// Memory reused from one sample to the next, because touching fresh pages costs ten times as much.
// SIMD code may read and write up to kSlackBytes past what was asked for.
class Scratch {
 public:
  static constexpr std::size_t kSlackBytes = 128;

  // The old content is lost. What one huge image needed is not kept for the ordinary ones.
  std::uint8_t* reserve(std::size_t bytes) {
    constexpr std::size_t kAlwaysKeptBytes = 64U << 20U;
    if (!data_ || bytes > capacity_ || (capacity_ > kAlwaysKeptBytes && bytes < capacity_ / 4)) {
      data_.reset();
      capacity_ = bytes + bytes / 4;
      data_ = std::make_unique_for_overwrite<std::uint8_t[]>(capacity_ + kSlackBytes);
    }
    return data_.get();
  }

  std::size_t capacity() const { return capacity_; }

 private:
  std::unique_ptr<std::uint8_t[]> data_;
  std::size_t capacity_ = 0;
};

}  // namespace feedline::pipeline
