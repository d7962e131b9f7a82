// Fashion-MNIST, by Zalando Research (https://github.com/zalandoresearch/fashion-mnist, MIT licence): grey
// pictures of ten kinds of clothing, 60,000 to train on and 10,000 to test with.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace fashion {

constexpr size_t kImageSide = 28;
constexpr size_t kPixels = kImageSide * kImageSide;
constexpr size_t kClasses = 10;

/// A view into a Dataset. The label is below kClasses.
struct Sample {
  std::span<const uint8_t, kPixels> pixels;
  uint8_t label;
};

class Dataset {
 public:
  /// Reads the two files of `part`, "train" or "t10k". Throws if either is missing, damaged or empty.
  Dataset(const std::filesystem::path& folder, const std::string& part);

  [[nodiscard]] std::span<const Sample> samples() const { return samples_; }

  // The samples point into this object.
  Dataset(const Dataset&) = delete;
  Dataset& operator=(const Dataset&) = delete;

 private:
  std::vector<uint8_t> pixels_;
  std::vector<Sample> samples_;
};

}  // namespace fashion
