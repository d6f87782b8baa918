#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "pipeline/files/listing.hpp"

namespace feedline::pipeline {

// torchvision's list.
inline constexpr auto kImageExtensions = std::to_array<std::string_view>(
    {".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp"});

struct FolderContents {
  std::vector<std::string> classes;
  Listing listing;
  // If there are "._" files: the listing in which they count, as in states that were saved with it.
  std::optional<Listing> with_sidecars;
};

// Lists the images under root/<class>/ with torchvision's classes, files and order. Throws
// std::system_error for a folder that is missing, unreadable, without images or inside itself.
FolderContents list_image_folder(const std::filesystem::path& root);

}  // namespace feedline::pipeline
