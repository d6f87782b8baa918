#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "actors/protocol/random.hpp"

// The tests' own images.
namespace feedline::testing {

inline int between(protocol::Random& random, int low, int high) {
  return low + static_cast<int>(random.below(high - low + 1));
}

struct Picture {
  // Gradients with noise of up to `grain` levels.
  Picture(int columns, int rows, std::uint64_t seed, int grain = 64);

  int width;
  int height;
  std::vector<std::uint8_t> rgb;
};

struct JpegOptions {
  int luma_x = 2;  // Sampling factors.
  int luma_y = 2;
  int quality = 90;
  bool grey = false;
  bool progressive = false;
  bool optimized_tables = false;
  unsigned restart_interval = 0;
};

std::string encode_jpeg(const Picture& picture, const JpegOptions& options = {});
std::string encode_png(const Picture& picture, bool interlaced = false);
std::string encode_webp(const Picture& picture, bool lossless);
std::string encode_bmp(const Picture& picture);

// A new directory, removed with this object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  std::string write(const std::filesystem::path& name, const std::string& content) const;

  // Files of assorted sizes and formats; the label of each is its place.
  std::vector<std::string> write_photos(int count) const;

 private:
  std::filesystem::path path_;
};

std::vector<std::int64_t> count_up(std::size_t count);

}  // namespace feedline::testing
