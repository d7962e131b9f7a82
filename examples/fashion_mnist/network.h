// A classifier with one hidden layer. Nothing here knows of Roundel.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "dataset.h"

namespace fashion {

/// A tensor that is learned, with its state in the optimiser: stochastic gradient descent with momentum.
struct Parameter {
  Parameter(std::string parameter_name, size_t size);

  /// Takes one step against `gradient`.
  void descend(float learning_rate);

  std::string name;
  std::vector<float> values;
  std::vector<float> gradient;
  std::vector<float> velocity;
};

/// 784 pixels, 64 rectified linear units, 10 classes under a softmax.
///
/// A training step is forward, backward_output, backward_hidden. Each backward call sets its layer's
/// gradients to their sum over the batch, which may be empty.
class Network {
 public:
  /// Starts from random weights.
  explicit Network(uint32_t seed);

  /// Returns the cross-entropy loss, summed over the batch.
  float forward(std::span<const Sample> batch);
  /// These return the parameters whose gradients they have set.
  std::array<Parameter*, 2> backward_output();
  std::array<Parameter*, 2> backward_hidden();

  [[nodiscard]] size_t classify(const Sample& sample) const;

  [[nodiscard]] std::array<Parameter*, 4> parameters() {
    return {&hidden_weights_, &hidden_bias_, &output_weights_, &output_bias_};
  }

 private:
  static constexpr size_t kUnits = 64;
  static constexpr size_t kHiddenWeights = kPixels * kUnits;
  static constexpr size_t kOutputWeights = kUnits * kClasses;

  /// What the backward pass needs to know of one sample.
  struct Activations {
    Sample sample;
    std::array<float, kUnits> hidden;
    std::array<float, kClasses> probabilities;

    /// The loss's derivative by each class's score.
    [[nodiscard]] std::array<float, kClasses> error() const;
  };

  [[nodiscard]] Activations activate(const Sample& sample) const;

  // Weights have one row per input, so that every inner loop runs along a row and vectorises.
  Parameter hidden_weights_{"hidden.weights", kHiddenWeights};
  Parameter hidden_bias_{"hidden.bias", kUnits};
  Parameter output_weights_{"output.weights", kOutputWeights};
  Parameter output_bias_{"output.bias", kClasses};
  std::vector<Activations> batch_;
};

}  // namespace fashion
