#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "feedline/ops.hpp"

namespace feedline {

class Loader;

enum class Layout : std::uint8_t { kHWC, kCHW };

namespace sources {

// JPEG, PNG, WebP or BMP files with a label each. Copies share one listing. Each host keeps up to
// `cache_bytes` of the images decoded.
class FEEDLINE_API ImageList {
 public:
  ImageList(const std::vector<std::string>& paths, const std::vector<std::int64_t>& labels,
            const std::vector<ops::Op>& transform = {}, Layout layout = Layout::kHWC,
            std::uint64_t cache_bytes = 0);

  std::size_t size() const;
  std::string_view path(std::size_t index) const;
  std::int64_t label(std::size_t index) const;

 private:
  friend class ImageFolder;
  friend class feedline::Loader;
  struct Definition;

  ImageList() = default;

  std::shared_ptr<const Definition> definition_;
};

// The images under root/<class>/, with torchvision's classes and order.
class FEEDLINE_API ImageFolder : public ImageList {
 public:
  explicit ImageFolder(const std::filesystem::path& root,
                       const std::vector<ops::Op>& transform = {}, Layout layout = Layout::kHWC,
                       std::uint64_t cache_bytes = 0);

  // A sample's label is its class's place here.
  const std::vector<std::string>& classes() const { return classes_; }

 private:
  std::vector<std::string> classes_;
};

}  // namespace sources
}  // namespace feedline
