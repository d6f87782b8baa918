#include "pipeline/render/renderer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <stdexcept>

#include "pipeline/pillow/layouts.hpp"
#include "pipeline/render/erased_values.hpp"
#include "pipeline/render/row_kernels.hpp"
#include "pipeline/render/taps.hpp"

namespace feedline::pipeline {
namespace {

// A step, cut down to the part of its output that is used. Retouches need all of it.
struct Step {
  Size size() const { return {x.size(), y.size()}; }

  void paint_fill(int row_number, std::uint8_t* row) const {
    const auto paint = [&](int column) { std::ranges::copy(fill, row + row_bytes(column)); };
    if (std::ranges::binary_search(y.filled, row_number)) {
      for (int column = 0; column < x.size(); ++column) paint(column);
    } else {
      std::ranges::for_each(x.filled, paint);
    }
  }

  Taps x;
  Taps y;
  Rgb fill;
  std::span<const Retouch> retouches;
  Rect used;  // What the next step reads of the retouched image.
};

bool is_plain_crop(const Taps& taps) {
  const auto breaks_run = [](int left, int right) { return right != left + 1; };
  return !taps.is_resampled && taps.filled.empty() &&
         std::ranges::adjacent_find(taps.starts, breaks_run) == taps.starts.end();
}

std::deque<Step> trace_back(const Plan& plan) {
  std::deque<Step> steps;
  Rect wanted{{0, plan.size().width}, {0, plan.size().height}};
  for (std::size_t left = plan.steps().size(); left > 0; --left) {
    const Resample& step = plan.steps()[left - 1];
    const Rect used = wanted;
    if (!step.retouches.empty()) {
      wanted = {{0, static_cast<int>(step.x.picks.size())},
                {0, static_cast<int>(step.y.picks.size())}};
    }
    check_output_size({wanted.x.size(), wanted.y.size()});
    steps.push_front({Taps(step.x, step.filter, wanted.x), Taps(step.y, step.filter, wanted.y),
                      step.fill.value_or(Rgb{}), step.retouches, used});
    check_output_size({wanted.x.size(), steps.front().y.input.size()});
    wanted = {steps.front().x.input, steps.front().y.input};
  }
  return steps;
}

}  // namespace

void Renderer::render(Decoder& decoder, const Plan& plan, const PixelFormat& format,
                      std::byte* image) {
  const std::deque<Step> steps = trace_back(plan);
  Strip previous;
  for (const Step& step : steps) {
    const Size size = step.size();
    const std::size_t bytes = row_bytes(size.width);
    const std::size_t stride = bytes + kRowOverrunBytes;
    // One more row, for the weight of zero that pads a run.
    std::uint8_t* const narrowed = narrowed_.reserve(stride * (step.y.input.size() + 1));
    std::uint8_t* next_row = narrowed;
    const bool only_crops = is_plain_crop(step.x);
    const StripSink narrow = [&](Strip strip) {
      if (!only_crops) resample_x(strip, step.x, next_row, stride);
      for (int y = 0; only_crops && y < strip.rows; ++y) {
        std::memcpy(next_row + y * stride, strip.pixels + y * strip.stride, bytes);
      }
      next_row += strip.rows * stride;
    };
    if (&step == &steps.front()) {
      decoder.decode({step.x.input, step.y.input}, strips_, narrow);
    } else {
      narrow(previous);
    }

    const bool last = &step == &steps.back();
    const Size used{step.used.x.size(), step.used.y.size()};
    const std::size_t used_bytes = row_bytes(used.width);
    std::uint8_t* const spare_row = row_.reserve(bytes);
    std::uint8_t* const rows = last ? nullptr : between_.reserve(used_bytes * used.height);
    const auto resample_row = [&](int y, std::uint8_t* row) {
      const Strip run{narrowed + step.y.starts[y] * stride, stride, step.y.length};
      if (step.y.is_resampled) {
        resample_y(run, step.y.weights_of(y), bytes, row);
      } else {
        std::memcpy(row, run.pixels, bytes);
      }
      step.paint_fill(y, row);
    };
    Planes planes;
    if (!step.retouches.empty()) {
      planes = retoucher_.start(size);
      for (int y = 0; y < size.height; ++y) {
        resample_row(y, spare_row);
        pillow::split_channels(spare_row, size.width, planes.row(0, y), planes.stride());
      }
      planes = retoucher_.apply(step.retouches);
    }
    for (int y = 0; y < used.height; ++y) {
      std::uint8_t* const row = last ? spare_row : rows + y * used_bytes;
      if (step.retouches.empty()) {
        resample_row(y, row);
      } else {
        pillow::merge_channels(planes.row(0, step.used.y.begin + y) + step.used.x.begin,
                               planes.stride(), used.width, row);
      }
      if (last) format.write_row(row, y, used, image);
    }
    previous = {rows, used_bytes, used.height};
  }
  for (const Erase& erase : plan.erased_values()) erase_values(erase, format, plan.size(), image);
}

Rect source_window(const Plan& plan) {
  const std::deque<Step> steps = trace_back(plan);
  return {steps.front().x.input, steps.front().y.input};
}

void check_output_size(Size size) {
  if (size.pixels() > kMaxPixels) {
    throw std::runtime_error(
        fmt::format("the transform would make {}x{} pixels of it, over the limit of {}", size.width,
                    size.height, kMaxPixels));
  }
}

}  // namespace feedline::pipeline
