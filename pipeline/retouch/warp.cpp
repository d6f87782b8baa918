#include "pipeline/retouch/warp.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "pipeline/pillow/layouts.hpp"
#include "pipeline/pillow/neighbours.hpp"

namespace feedline::pipeline {
namespace {

using Matrix = decltype(Warp::matrix);

// Pillow steps through an image in 16.16 fixed point, if its corners fit. Otherwise it adds up
// doubles, which 36 bits follow closely.
int fraction_bits(const Matrix& matrix, Size size) {
  for (const int x : {0, size.width}) {
    for (const int y : {0, size.height}) {
      const double farthest = std::max(std::abs(x * matrix[0] + y * matrix[1] + matrix[2]),
                                       std::abs(x * matrix[3] + y * matrix[4] + matrix[5]));
      if (farthest >= 32768) return 36;
    }
  }
  return 16;
}

// One coordinate of the source, in fixed point, along a row of the output.
struct Walk {
  Walk(const double* terms, int bits) {
    const auto fixed = [bits](double value) {
      return static_cast<std::int64_t>(std::floor(std::ldexp(value, bits) + 0.5));
    };
    start = fixed(terms[2] + terms[0] * 0.5 + terms[1] * 0.5);
    per_column = fixed(terms[0]);
    per_row = fixed(terms[1]);
  }

  std::int64_t at(int column) const { return start + column * per_column; }

  // Those of `columns` at which it is from 0 up to but not including `limit`.
  Span inside(std::int64_t limit, Span columns) const {
    if (per_column == 0) return start >= 0 && start < limit ? columns : Span{};
    const std::int64_t rising_from = per_column > 0 ? start : limit - 1 - start;
    const std::int64_t step = std::abs(per_column);
    const auto first_at = [&](std::int64_t value) {
      const std::int64_t column = (value - rising_from + step - 1) / step;
      return static_cast<int>(std::clamp<std::int64_t>(column, columns.begin, columns.end));
    };
    return {first_at(0), first_at(limit)};
  }

  std::int64_t start;
  std::int64_t per_column;
  std::int64_t per_row;
};

void warp_nearest(Planes image, const Warp& warp, Planes out) {
  const std::int64_t width = image.size.width;
  const std::size_t stride = image.stride();
  const int bits = fraction_bits(warp.matrix, image.size);
  Walk x(&warp.matrix[0], bits);
  Walk y(&warp.matrix[3], bits);
  const bool copies_runs = x.per_column == std::int64_t{1} << bits && y.per_column == 0;
  for (int c = 0; c < kChannels; ++c) std::memset(out.plane(c), warp.fill[c], out.pixels());

  for (int row = 0; row < image.size.height; ++row, x.start += x.per_row, y.start += y.per_row) {
    const Span columns = y.inside(std::int64_t{image.size.height} << bits,
                                  x.inside(width << bits, {0, image.size.width}));
    const auto source = [&](int column) {
      return image.levels + (y.at(column) >> bits) * width + (x.at(column) >> bits);
    };
    std::uint8_t* const target = out.row(0, row);
    if (copies_runs && columns.size() > 0) {
      for (std::size_t c = 0; c < kChannels; ++c) {
        std::memcpy(target + c * stride + columns.begin, source(columns.begin) + c * stride,
                    columns.size());
      }
      continue;
    }
    for (int column = columns.begin; column < columns.end; ++column) {
      const std::uint8_t* const pixel = source(column);
      for (std::size_t c = 0; c < kChannels; ++c) target[c * stride + column] = pixel[c * stride];
    }
  }
}

void warp_smoothly(Planes image, const Warp& warp, Scratch& scratch, Planes out) {
  const int width = image.size.width;
  const Size one_row{width, 1};
  const std::size_t bytes = image.pixels() * pillow::kPixelBytes;
  const pillow::Canvas from{scratch.reserve(2 * bytes + one_row.pixels() * kChannels), image.size};
  const pillow::Canvas to{from.bytes + bytes, image.size};
  std::uint8_t* const rgb = to.bytes + bytes;
  for (int x = 0; x < width; ++x) {
    std::memcpy(to.bytes + static_cast<std::size_t>(x) * pillow::kPixelBytes, warp.fill.data(),
                kChannels);
  }
  for (int y = 0; y < image.size.height; ++y) {
    pillow::merge_channels(image.row(0, y), image.stride(), width, rgb);
    pillow::unpack(rgb, 0, {from.row(y), one_row});
    if (y > 0) std::memcpy(to.row(y), to.row(0), to.stride());
  }
  pillow::warp(from, warp.matrix, warp.sampling == Warp::Sampling::kBicubic, false, to);
  for (int y = 0; y < image.size.height; ++y) {
    pillow::pack({to.row(y), one_row}, rgb);
    pillow::split_channels(rgb, width, out.row(0, y), out.stride());
  }
}

}  // namespace

void warp(Planes image, const Warp& warp, Scratch& scratch, Planes out) {
  if (warp.sampling == Warp::Sampling::kNearest) {
    warp_nearest(image, warp, out);
  } else {
    warp_smoothly(image, warp, scratch, out);
  }
}

}  // namespace feedline::pipeline
