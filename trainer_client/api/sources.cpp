#include "feedline/sources.hpp"

#include "pipeline/files/image_folder.hpp"
#include "trainer_client/api/definitions.hpp"

namespace feedline::sources {
namespace {

pipeline::Layout internal(Layout layout) {
  return layout == Layout::kCHW ? pipeline::Layout::kChw : pipeline::Layout::kHwc;
}

}  // namespace

ImageList::ImageList(const std::vector<std::string>& paths, const std::vector<std::int64_t>& labels,
                     const std::vector<ops::Op>& transform, Layout layout,
                     std::uint64_t cache_bytes)
    : definition_(std::make_shared<Definition>(pipeline::Listing(paths, labels), specs(transform),
                                               internal(layout), cache_bytes)) {}

std::size_t ImageList::size() const { return definition_->listing.size(); }
std::string_view ImageList::path(std::size_t index) const {
  return definition_->listing.path(index);
}
std::int64_t ImageList::label(std::size_t index) const { return definition_->listing.label(index); }

ImageFolder::ImageFolder(const std::filesystem::path& root, const std::vector<ops::Op>& transform,
                         Layout layout, std::uint64_t cache_bytes) {
  pipeline::FolderContents contents = pipeline::list_image_folder(root);
  classes_ = std::move(contents.classes);
  definition_ = std::make_shared<Definition>(contents.listing, specs(transform), internal(layout),
                                             cache_bytes);
}

}  // namespace feedline::sources
