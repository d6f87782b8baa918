#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#define FEEDLINE_API __attribute__((visibility("default")))

// Wrong arguments throw std::invalid_argument, and what the system refuses throws
// std::system_error.
namespace feedline {

// The loader could not do what was asked. It stays usable unless the message says otherwise.
class FEEDLINE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A sample could not be loaded. It takes the place of its batch; the next batches still follow.
class FEEDLINE_API SampleError : public Error {
 public:
  SampleError(const std::string& message, std::uint64_t index) : Error(message), index_(index) {}

  std::uint64_t index() const { return index_; }

 private:
  std::uint64_t index_;
};

}  // namespace feedline
