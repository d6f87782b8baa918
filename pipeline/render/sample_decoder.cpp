#include "pipeline/render/sample_decoder.hpp"

#include <algorithm>
#include <cstring>
#include <map>

namespace feedline::pipeline {
namespace {

// The first view draws as a source with one image does.
std::uint64_t view_seed(std::uint64_t seed, std::size_t view) {
  return view == 0 ? seed : protocol::derive_seed(protocol::scramble(seed), view);
}

Span cover(Span one, Span other) {
  return {std::min(one.begin, other.begin), std::max(one.end, other.end)};
}

}  // namespace

SampleDecoder::SampleDecoder(const std::vector<Output>& outputs, bool keeps_uint8) {
  for (const Output& output : outputs) {
    if (output.kind != Output::Kind::kImage) continue;
    Recipe recipe(output.ops);
    const bool is_looked_up = keeps_uint8 && recipe.values() && recipe.travels_as_levels();
    const PixelFormat format{output.layout, is_looked_up ? nullptr : recipe.values()};
    views_.push_back({output.column, std::move(recipe), format, is_looked_up});
  }
}

std::optional<SampleDecoder::Fault> SampleDecoder::decode(const Open& open, std::uint64_t seed,
                                                          const Place& place) {
  std::size_t column = 0;
  try {
    std::map<std::size_t, std::unique_ptr<Decoder>> decoders;
    std::vector<Plan> plans;
    std::vector<Size> sizes;
    for (const View& view : views_) {
      column = view.column;
      std::unique_ptr<Decoder>& decoder = decoders[column];
      if (!decoder) decoder = open(column);
      plans.push_back(view.recipe.plan(decoder->size(), view_seed(seed, plans.size())));
      sizes.push_back(plans.back().size());
      check_output_size(sizes.back());
    }
    const std::vector<std::byte*> targets = place(sizes);
    for (const auto& [own, decoder] : decoders) {
      column = own;
      render(column, *decoder, plans, targets);
    }
  } catch (const std::runtime_error&) {
    return Fault{column, std::current_exception()};
  }
  return std::nullopt;
}

void SampleDecoder::render(std::size_t column, Decoder& decoder, const std::vector<Plan>& plans,
                           const std::vector<std::byte*>& targets) {
  std::vector<std::size_t> own;
  for (std::size_t view = 0; view < views_.size(); ++view) {
    if (views_[view].column == column) own.push_back(view);
  }
  const auto render_view = [&](std::size_t view, Decoder& from) {
    renderer_.render(from, plans[view], views_[view].format, targets[view]);
  };
  if (own.size() == 1) return render_view(own.front(), decoder);

  Rect window{{kMaxSide, 0}, {kMaxSide, 0}};
  for (const std::size_t view : own) {
    const Rect wanted = source_window(plans[view]);
    window = {cover(window.x, wanted.x), cover(window.y, wanted.y)};
  }
  const Pixels pixels = decode_window(decoder, window);
  for (const std::size_t view : own) render_view(view, *open_pixels(pixels));
}

// The whole image, of which only the window is filled in.
Pixels SampleDecoder::decode_window(Decoder& decoder, Rect window) {
  const Size size = decoder.size();
  const std::size_t stride = row_bytes(size.width);
  std::uint8_t* const rgb = shared_.reserve(stride * size.height);
  std::size_t at = stride * window.y.begin + row_bytes(window.x.begin);
  decoder.decode(window, strips_, [&](Strip strip) {
    for (int y = 0; y < strip.rows; ++y, at += stride) {
      std::memcpy(rgb + at, strip.pixels + y * strip.stride, row_bytes(window.x.size()));
    }
  });
  return {rgb, size, true};
}

}  // namespace feedline::pipeline
