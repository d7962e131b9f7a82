// The example's command line.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

namespace fashion {

inline constexpr std::string_view kUsage = R"(usage: [roundel run -np N] train_fashion_mnist [options]

Trains a small classifier on Fashion-MNIST, by Zalando Research.

  --data FOLDER           the four .gz files (default: $FASHION_MNIST, or /usr/share/datasets/fashion-mnist)
  --steps N               how many batches of 128 images to train on (default: 1500, about 3 epochs)
  --save-weights FOLDER   each rank writes its final weights to FOLDER/rank-R.f32, as raw float32
  --help                  show this text
)";

struct Settings {
  std::filesystem::path data = "/usr/share/datasets/fashion-mnist";
  size_t steps = 1500;
  std::filesystem::path weights_folder;  // Empty: do not save.
  bool help = false;
};

/// Takes the arguments after the program's name. Throws std::invalid_argument if they make no sense.
[[nodiscard]] Settings parse_settings(std::span<char* const> arguments);

}  // namespace fashion
