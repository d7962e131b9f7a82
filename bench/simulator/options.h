#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "bench/simulator/prediction.h"

namespace roundel::simulator {

/// The command line of `simulate`. Each list has the words that were given, and what they mean.
struct Options {
  template <class Meaning>
  using List = std::vector<std::pair<std::string, Meaning>>;

  List<std::vector<int>> hosts;  ///< The ranks of each.
  List<Cluster> networks;
  List<Operation> operations;
  List<size_t> sizes;
  DataType type = DataType::kFloat32;
  size_t effort = Predictor::kUsualEffort;
  bool is_reproducible = false;
  bool checks = false;
  bool prints_json = false;
  bool wants_help = false;
};

extern const char* const kUsage;

/// Throws std::invalid_argument.
[[nodiscard]] Options parse_options(std::span<const std::string> words);

}  // namespace roundel::simulator
