#pragma once

#include <exception>
#include <functional>
#include <stdexcept>
#include <vector>

#include "pipeline/ops/recipe.hpp"
#include "pipeline/render/renderer.hpp"

namespace feedline::pipeline {

// A fault that no other choice of sample would mend, so that `on_error` does not apply.
class BatchFault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Takes a batch of images through a recipe. It does no I/O, and applies no `on_error`.
class BatchDecoder {
 public:
  // Gives a row's image, which lasts until the next call. Later rows may still be on their way.
  using Column = std::function<std::unique_ptr<Decoder>(std::size_t row)>;
  // Gives memory for a row's result of this size. With `is_first`, all rows before it have failed.
  using Target = std::function<std::byte*(std::size_t row, Size, bool is_first)>;

  BatchDecoder(const std::vector<OpSpec>& ops, Layout layout, bool keeps_uint8);

  const Recipe& recipe() const { return recipe_; }
  const PixelFormat& format() const { return format_; }

  // There is a row for each seed. Gives each row's std::runtime_error, or null. Throws BatchFault.
  std::vector<std::exception_ptr> decode(const Column& column, std::span<const std::uint64_t> seeds,
                                         const Target& target);

 private:
  Recipe recipe_;
  PixelFormat format_;
  Renderer renderer_;
};

}  // namespace feedline::pipeline
