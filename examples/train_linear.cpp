// Trains a linear classifier on a folder of images: train_linear FOLDER

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <feedline/loader.hpp>
#include <numeric>
#include <vector>

namespace {

constexpr int kSide = 16;
constexpr std::size_t kFeatures = std::size_t{kSide} * kSide * 3;
constexpr float kLearningRate = 2e-4F;

// One step of softmax regression. Returns the sample's loss.
float learn(std::vector<std::vector<float>>& weights, const float* image, std::size_t label) {
  std::vector<float> odds(weights.size());
  std::ranges::transform(weights, odds.begin(), [&](const std::vector<float>& row) {
    return std::exp(std::inner_product(row.begin(), row.end(), image, 0.0F));
  });
  const float total = std::accumulate(odds.begin(), odds.end(), 0.0F);
  for (std::size_t c = 0; c < weights.size(); ++c) {
    const float error = odds[c] / total - (c == label ? 1.0F : 0.0F);
    for (std::size_t i = 0; i < kFeatures; ++i) weights[c][i] -= kLearningRate * error * image[i];
  }
  return -std::log(odds[label] / total);
}

void train(const char* folder) {
  namespace ops = feedline::ops;
  const feedline::sources::ImageFolder photos(
      folder,
      {ops::RandomResizedCrop(kSide, {.scale = {0.8, 1.0}}), ops::Normalize({0.45}, {0.25})});
  feedline::Loader loader(photos, {.batch_size = 32, .shuffle = true});

  std::vector<std::vector<float>> weights(photos.classes().size(), std::vector<float>(kFeatures));
  for (int epoch = 0; epoch < 20; ++epoch) {
    double loss = 0;
    while (const std::optional<feedline::Batch> batch = loader.next()) {
      const auto* const images = static_cast<const float*>(batch->images.data());
      const auto* const labels = static_cast<const std::int64_t*>(batch->labels.data());
      for (std::int64_t n = 0; n < batch->labels.shape()[0]; ++n) {
        loss += learn(weights, images + n * kFeatures, labels[n]);
      }
    }
    std::printf("epoch %d: loss %.3f\n", epoch, loss / static_cast<double>(photos.size()));
  }
  std::puts(loader.report().c_str());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: train_linear FOLDER\n", stderr);
    return 2;
  }
  try {
    train(argv[1]);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
