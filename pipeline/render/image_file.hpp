#pragma once

#include <cstdint>
#include <filesystem>

#include "pipeline/render/decoder.hpp"

namespace feedline::pipeline {

inline constexpr std::int64_t kMaxFileBytes = std::int64_t{1} << 30U;

// Reads a whole file into `scratch`. Throws std::runtime_error, with the cause but not the path.
Bytes read_image_file(const std::filesystem::path& path, Scratch& scratch);

}  // namespace feedline::pipeline
