#include <iostream>

#include "tests/cpp/support/loading.hpp"

// Writes an epoch of a folder to stdout, for a Python test to compare with its own.
// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  using namespace feedline;
  if (argc != 2) return 2;
  const sources::ImageFolder source(
      argv[1],
      {ops::Resize(70, ops::Interpolation::kBicubic, 100),
       ops::RandomCrop({64, 60}, {{4}, true, {1, 2, 3}}), ops::RandomResizedCrop(40),
       ops::RandomHorizontalFlip(), ops::RandomVerticalFlip(0.3), ops::CenterCrop(32),
       ops::Normalize({0.5}, {0.2, 0.3, 0.4}, DType::kFloat16)},
      Layout::kCHW);
  Loader loader(
      source,
      {.batch_size = 10, .shuffle = true, .seed = 7, .shard = {1, 5}, .uneven = Uneven::kDrop});
  for (const std::string& batch : testing::read_epoch(loader)) std::cout << batch;
  return 0;
}
