#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>

#include "pipeline/codecs/scratch.hpp"
#include "pipeline/plan/geometry.hpp"

namespace feedline::pipeline {

using Bytes = std::span<const std::uint8_t>;

// Consecutive rows of packed RGB, in Scratch memory.
struct Strip {
  const std::uint8_t* pixels = nullptr;
  std::size_t stride = 0;
  int rows = 0;
};

using StripSink = std::function<void(Strip)>;

// One image file whose header has been read. Its pixels are those of Pillow's convert("RGB"),
// except that 16-bit greyscale is scaled, not clipped. Every fault throws std::runtime_error.
class Decoder {
 public:
  virtual ~Decoder() = default;

  virtual Size size() const = 0;

  // Gives `sink` the window's rows, top first, equal to the same pixels of the whole image. Once
  // only.
  virtual void decode(Rect window, Scratch& scratch, const StripSink& sink) = 0;
};

// Lets the decoders of one file pass on an index of its compressed data, with which a decoder reads
// little more than its window. It changes no pixel and no error. Only baseline JPEGs have one.
struct Indexing {
  // What `keep` was given for the same content. It outlives the decoder. Any other bytes may give
  // wrong pixels or an error, but are safe.
  Bytes known = {};

  // With none known, decode() reads on to the end of the file, to make an index of about this size.
  std::size_t budget_bytes = 0;
  std::function<void(Bytes)> keep = {};
};

// Tells the format from the content, and refuses an image past kMaxPixels. `file` outlives
// the decoder.
std::unique_ptr<Decoder> open_image(Bytes file, Indexing indexing = {});

bool is_jpeg(Bytes file);  // By its first bytes.

std::unique_ptr<Decoder> open_bmp(Bytes file);
std::unique_ptr<Decoder> open_jpeg(Bytes file, Indexing indexing = {});
std::unique_ptr<Decoder> open_png(Bytes file);
std::unique_ptr<Decoder> open_webp(Bytes file);

// An image that is decoded already, as packed RGB.
struct Pixels {
  const std::uint8_t* rgb = nullptr;
  Size size;
  bool has_slack = false;  // Whether Scratch::kSlackBytes past its end may be read.
};

// They outlive the decoder.
std::unique_ptr<Decoder> open_pixels(Pixels pixels);

// The length of the whole, ordinary baseline JPEG of this size that the file begins with, or 0.
// Every libjpeg-turbo decodes such a JPEG to the same pixels, and with no error: damage that only
// decoding shows is a warning to it.
std::size_t plain_jpeg_length(Bytes file, Size size, int channels);

// A file that is damaged or of another kind, as opposed to one past a limit. Pillow may read it.
class Undecodable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Both throw Undecodable.
[[noreturn]] void throw_truncated();
[[noreturn]] void throw_corrupt(const char* format, const char* detail);

// Decoders hand over this many rows at a time, so that rows are resampled while still in cache.
inline constexpr int kStripRows = 16;

inline std::size_t row_bytes(int width) { return static_cast<std::size_t>(width) * kChannels; }

}  // namespace feedline::pipeline
