#include "pipeline/files/image_folder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>

namespace feedline::pipeline {
namespace {

namespace fs = std::filesystem;

// Carries a code, from which Python picks the exception's class, without appending the code's text.
class FolderError : public std::system_error {
 public:
  FolderError(std::errc code, const std::string& message)
      : system_error(std::make_error_code(code)), message_(message) {}

  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;
};

[[noreturn]] void refuse(std::errc code, const fs::path& path, std::string_view complaint) {
  throw FolderError(code, fmt::format("{:?} {}", path.native(), complaint));
}

bool has_image_extension(std::string name) {
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return std::ranges::any_of(kImageExtensions,
                             [&](std::string_view end) { return name.ends_with(end); });
}

// macOS leaves "._NAME" beside each file that it copies, and its zip files hold them in such a
// folder.
constexpr std::string_view kSidecarFolder = "__MACOSX";

bool is_sidecar(std::string_view path) {
  return path.substr(path.rfind('/') + 1).starts_with("._");
}

// Follows links; a broken one counts as a file.
bool is_folder(const fs::directory_entry& entry) {
  std::error_code broken;
  return entry.is_directory(broken);
}

// Keyed by the folder's path as a plain string, which is how torchvision sorts them.
using ImagesByFolder = std::map<std::string, std::vector<std::string>>;

void walk(const fs::path& folder, std::vector<fs::path>& ancestors, ImagesByFolder& found) {
  const fs::path real = fs::canonical(folder);
  if (std::ranges::count(ancestors, real) != 0) {
    refuse(std::errc::too_many_symbolic_link_levels, folder,
           "is a link that leads back to a folder above it; remove the link");
  }
  ancestors.push_back(real);
  std::vector<std::string>& images = found[folder];
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (is_folder(entry)) {
      walk(entry.path(), ancestors, found);
    } else if (has_image_extension(entry.path().filename())) {
      images.push_back(entry.path());
    }
  }
  std::ranges::sort(images);
  ancestors.pop_back();
}

}  // namespace

FolderContents list_image_folder(const fs::path& root) {
  constexpr auto kNotFound = std::errc::no_such_file_or_directory;
  if (!fs::exists(root)) refuse(kNotFound, root, "does not exist; check the image folder's path");
  std::vector<std::string> folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(root)) {
    if (is_folder(entry)) folders.push_back(entry.path().filename());
  }
  std::ranges::sort(folders);

  std::vector<std::string> classes;
  std::vector<std::string> paths;
  std::vector<std::int64_t> folder_labels;  // For each of the paths.
  std::vector<std::int64_t> labels;         // For each that is a sample.
  for (const std::string& name : folders) {
    ImagesByFolder found;
    std::vector<fs::path> ancestors{fs::canonical(root)};
    walk(root / name, ancestors, found);
    std::size_t samples = 0;
    for (auto& [folder, images] : found) {
      samples += images.size() - std::ranges::count_if(images, is_sidecar);
      std::ranges::move(images, std::back_inserter(paths));
    }
    folder_labels.resize(paths.size(), &name - folders.data());
    if (samples == 0 && name == kSidecarFolder) continue;
    if (samples == 0) {
      refuse(kNotFound, root / name,
             fmt::format("is a class folder with no images ({}); add some or remove the folder",
                         fmt::join(kImageExtensions, " ")));
    }
    labels.resize(labels.size() + samples, std::ssize(classes));
    classes.push_back(name);
  }
  if (classes.empty()) {
    refuse(kNotFound, root,
           "has no class folders; arrange the images as ROOT/CLASS/IMAGE, or use ImageList");
  }
  std::optional<Listing> with_sidecars;
  if (paths.size() != labels.size()) with_sidecars.emplace(paths, folder_labels);
  std::erase_if(paths, is_sidecar);
  return {std::move(classes), Listing(paths, labels), std::move(with_sidecars)};
}

}  // namespace feedline::pipeline
