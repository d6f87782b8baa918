#pragma once

#include <exception>
#include <functional>
#include <stdexcept>
#include <vector>

#include "pipeline/ops/recipe.hpp"
#include "pipeline/render/renderer.hpp"

namespace feedline::pipeline {

// A fault that no other choice of sample would mend, so that `on_error` does not apply.
class BatchFault : public std::exception {
 public:
  explicit BatchFault(const std::string& message)
      : message_(std::make_shared<std::string>(message)) {}

  const char* what() const noexcept override { return message_->c_str(); }

 private:
  std::shared_ptr<const std::string> message_;  // So that copying cannot throw.
};

// Makes the images of one sample. Those that come from one column share a decode. It does no I/O,
// and applies no `on_error`.
class SampleDecoder {
 public:
  // One of the outputs that are images.
  struct View {
    std::size_t column;
    Recipe recipe;
    PixelFormat format;
    bool is_looked_up;  // Its levels are written, and their values are left to the receiver.
  };

  struct Fault {
    std::size_t column;
    std::exception_ptr cause;  // A std::runtime_error.
  };

  // Gives a column's image, which lasts until that column is asked for again.
  using Open = std::function<std::unique_ptr<Decoder>(std::size_t column)>;
  // Is given each view's size, and gives memory for each.
  using Place = std::function<std::vector<std::byte*>(const std::vector<Size>&)>;

  SampleDecoder(const std::vector<Output>& outputs, bool keeps_uint8);

  const std::vector<View>& views() const { return views_; }

  std::optional<Fault> decode(const Open& open, std::uint64_t seed, const Place& place);

 private:
  void render(std::size_t column, Decoder& decoder, const std::vector<Plan>& plans,
              const std::vector<std::byte*>& targets);
  Pixels decode_window(Decoder& decoder, Rect window);

  std::vector<View> views_;
  Renderer renderer_;
  Scratch strips_;
  Scratch shared_;
};

}  // namespace feedline::pipeline
