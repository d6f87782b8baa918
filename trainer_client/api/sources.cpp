#include "feedline/sources.hpp"

#include "pipeline/files/image_folder.hpp"
#include "trainer_client/api/definitions.hpp"

namespace feedline::sources {
namespace {

pipeline::ImageSource define(const pipeline::Listing& files, const std::vector<ops::Op>& transform,
                             Layout layout, std::uint64_t cache_bytes) {
  const auto order = layout == Layout::kCHW ? pipeline::Layout::kChw : pipeline::Layout::kHwc;
  return {pipeline::Table({files}), pipeline::image_and_label(specs(transform), order),
          cache_bytes};
}

}  // namespace

ImageList::ImageList(const std::vector<std::string>& paths, const std::vector<std::int64_t>& labels,
                     const std::vector<ops::Op>& transform, Layout layout,
                     std::uint64_t cache_bytes)
    : definition_(std::make_shared<Definition>(
          Definition{define({paths, labels}, transform, layout, cache_bytes)})) {}

std::size_t ImageList::size() const { return definition_->source.table.size(); }
std::string_view ImageList::path(std::size_t index) const {
  return definition_->source.table.column(0).path(index);
}
std::int64_t ImageList::label(std::size_t index) const {
  return definition_->source.table.column(0).label(index);
}

ImageFolder::ImageFolder(const std::filesystem::path& root, const std::vector<ops::Op>& transform,
                         Layout layout, std::uint64_t cache_bytes) {
  pipeline::FolderContents contents = pipeline::list_image_folder(root);
  classes_ = std::move(contents.classes);
  Definition definition{define(contents.listing, transform, layout, cache_bytes)};
  if (contents.with_sidecars) {
    definition.with_sidecars = define(*contents.with_sidecars, transform, layout, cache_bytes);
  }
  definition_ = std::make_shared<Definition>(std::move(definition));
}

}  // namespace feedline::sources
