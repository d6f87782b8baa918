#include "pipeline/plan/plan.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace feedline::pipeline {
namespace {

void check_side(int side) {
  if (side < 1 || side > kMaxSide) {
    throw std::runtime_error(fmt::format(
        "the transform would give it a side of {} pixels, outside 1 to {}", side, kMaxSide));
  }
}

Axis resampling(Span window, int size) {
  check_side(size);
  Axis axis{window, size, std::vector<int>(size)};
  std::iota(axis.picks.begin(), axis.picks.end(), 0);
  return axis;
}

// The span of the input that the axis copies unchanged, if that is all it does.
std::optional<Span> as_plain_crop(const Axis& axis) {
  const auto breaks_run = [](int left, int right) { return right != left + 1; };
  if (axis.resampled != axis.window.size() || axis.picks.front() == Axis::kFill ||
      std::adjacent_find(axis.picks.begin(), axis.picks.end(), breaks_run) != axis.picks.end()) {
    return std::nullopt;
  }
  return Span{axis.window.begin + axis.picks.front(), axis.window.begin + axis.picks.back() + 1};
}

void keep(Axis& axis, int begin, int size) {
  axis.picks.resize(begin + size);
  axis.picks.erase(axis.picks.begin(), axis.picks.begin() + begin);
}

void extend(Axis& axis, int before, int after, Border border) {
  const int size = static_cast<int>(axis.picks.size());
  check_side(before + size + after);
  std::vector<int> picks;
  for (int at = -before; at < size + after; ++at) {
    const bool filled = border == Border::kConstant && (at < 0 || at >= size);
    picks.push_back(filled ? Axis::kFill : axis.picks[fold(at, size, border)]);
  }
  axis.picks = std::move(picks);
}

}  // namespace

int fold(int at, int size, Border border) {
  if (border == Border::kEdge || size == 1) return std::clamp(at, 0, size - 1);
  const int repeats_edge = border == Border::kSymmetric ? 1 : 0;
  const int period = 2 * (size - 1 + repeats_edge);
  const int phase = (at % period + period) % period;
  return phase < size ? phase : period - phase - repeats_edge;
}

Plan::Plan(Size source) { begin_step(source); }

Size Plan::size() const {
  const Resample& step = steps_.back();
  return {static_cast<int>(step.x.picks.size()), static_cast<int>(step.y.picks.size())};
}

void Plan::crop(int left, int top, Size size) {
  if (size == this->size()) return;
  end_retouching();
  keep(steps_.back().x, left, size.width);
  keep(steps_.back().y, top, size.height);
}

void Plan::resize(Size size, Filter filter, bool may_start_along_y) {
  const Size before = this->size();
  if (size == before) return;
  // A step goes along x first, and the order shows in the rounding between the two.
  const int narrower = before.width - size.width;
  if (may_start_along_y && narrower != 0 &&
      before.height - size.height > std::max(2 * narrower, 0)) {
    resize({before.width, size.height}, filter);
    resize(size, filter);
    return;
  }
  end_retouching();
  Rect window{{0, before.width}, {0, before.height}};
  const auto x = as_plain_crop(steps_.back().x);
  const auto y = as_plain_crop(steps_.back().y);
  if (x && y) {
    window = {*x, *y};
    steps_.pop_back();
  }
  steps_.push_back({resampling(window.x, size.width), resampling(window.y, size.height), filter});
}

void Plan::pad(Padding padding, Border border, Rgb fill) {
  end_retouching();
  if (border == Border::kConstant) {
    if (steps_.back().fill.value_or(fill) != fill) begin_step(size());
    steps_.back().fill = fill;
  }
  extend(steps_.back().x, padding.left, padding.right, border);
  extend(steps_.back().y, padding.top, padding.bottom, border);
}

void Plan::flip_left_right() { std::ranges::reverse(step_to_flip().x.picks); }
void Plan::flip_top_bottom() { std::ranges::reverse(step_to_flip().y.picks); }

void Plan::begin_step(Size input) {
  steps_.push_back(
      {resampling({0, input.width}, input.width), resampling({0, input.height}, input.height)});
}

void Plan::end_retouching() {
  if (!steps_.back().retouches.empty()) begin_step(size());
}

// Most retouches give the same bytes before a flip as after it, which saves a step.
Resample& Plan::step_to_flip() {
  const auto has_direction = [](const Retouch& retouch) {
    return std::holds_alternative<Warp>(retouch) || std::holds_alternative<Erase>(retouch);
  };
  if (std::ranges::any_of(steps_.back().retouches, has_direction)) begin_step(size());
  return steps_.back();
}

}  // namespace feedline::pipeline
