#include "network.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <utility>

namespace fashion {
namespace {

constexpr float kMomentum = 0.9F;
constexpr float kPixelScale = 1.0F / 255;

/// sum += factor * row
template <size_t kLength>
void add_scaled(float* sum, float factor, const float* row) {
  for (size_t i = 0; i < kLength; ++i) sum[i] += factor * row[i];
}

void randomise(Parameter& weights, size_t inputs, std::mt19937& random) {
  std::normal_distribution<float> normal(0, std::sqrt(2.0F / inputs));
  std::ranges::generate(weights.values, [&] { return normal(random); });
}

void softmax(std::span<float> scores) {
  const float highest = std::ranges::max(scores);
  for (float& score : scores) score = std::exp(score - highest);
  const float total = std::accumulate(scores.begin(), scores.end(), 0.0F);
  for (float& score : scores) score /= total;
}

}  // namespace

Parameter::Parameter(std::string parameter_name, size_t size)
    : name(std::move(parameter_name)), values(size), gradient(size), velocity(size) {}

void Parameter::descend(float learning_rate) {
  for (size_t i = 0; i < values.size(); ++i) {
    velocity[i] = kMomentum * velocity[i] + gradient[i];
    values[i] -= learning_rate * velocity[i];
  }
}

Network::Network(uint32_t seed) {
  std::mt19937 random(seed);
  randomise(hidden_weights_, kPixels, random);
  randomise(output_weights_, kUnits, random);
}

Network::Activations Network::activate(const Sample& sample) const {
  std::array<float, kUnits> hidden{};
  std::ranges::copy(hidden_bias_.values, hidden.begin());
  for (size_t pixel = 0; pixel < kPixels; ++pixel) {
    if (sample.pixels[pixel] == 0) continue;  // Half of all pixels are background.
    add_scaled<kUnits>(hidden.data(), sample.pixels[pixel] * kPixelScale,
                       &hidden_weights_.values[pixel * kUnits]);
  }
  for (float& unit : hidden) unit = std::max(unit, 0.0F);

  std::array<float, kClasses> scores{};
  std::ranges::copy(output_bias_.values, scores.begin());
  for (size_t unit = 0; unit < kUnits; ++unit) {
    add_scaled<kClasses>(scores.data(), hidden[unit], &output_weights_.values[unit * kClasses]);
  }
  softmax(scores);
  return {sample, hidden, scores};
}

std::array<float, kClasses> Network::Activations::error() const {
  std::array<float, kClasses> error = probabilities;
  error[sample.label] -= 1;
  return error;
}

float Network::forward(std::span<const Sample> batch) {
  batch_.clear();
  float loss = 0;
  for (const Sample& sample : batch) {
    batch_.push_back(activate(sample));
    loss -= std::log(std::max(batch_.back().probabilities[sample.label], std::numeric_limits<float>::min()));
  }
  return loss;
}

std::array<Parameter*, 2> Network::backward_output() {
  std::ranges::fill(output_weights_.gradient, 0.0F);
  std::ranges::fill(output_bias_.gradient, 0.0F);
  for (const Activations& seen : batch_) {
    const std::array<float, kClasses> error = seen.error();
    add_scaled<kClasses>(output_bias_.gradient.data(), 1, error.data());
    for (size_t unit = 0; unit < kUnits; ++unit) {
      add_scaled<kClasses>(&output_weights_.gradient[unit * kClasses], seen.hidden[unit], error.data());
    }
  }
  return {&output_weights_, &output_bias_};
}

std::array<Parameter*, 2> Network::backward_hidden() {
  std::ranges::fill(hidden_weights_.gradient, 0.0F);
  std::ranges::fill(hidden_bias_.gradient, 0.0F);
  for (const Activations& seen : batch_) {
    const std::array<float, kClasses> output_error = seen.error();
    std::array<float, kUnits> error{};
    for (size_t unit = 0; unit < kUnits; ++unit) {
      if (seen.hidden[unit] == 0) continue;
      const float* weights = &output_weights_.values[unit * kClasses];
      error[unit] = std::inner_product(output_error.begin(), output_error.end(), weights, 0.0F);
    }
    add_scaled<kUnits>(hidden_bias_.gradient.data(), 1, error.data());
    for (size_t pixel = 0; pixel < kPixels; ++pixel) {
      if (seen.sample.pixels[pixel] == 0) continue;
      add_scaled<kUnits>(&hidden_weights_.gradient[pixel * kUnits], seen.sample.pixels[pixel] * kPixelScale,
                         error.data());
    }
  }
  return {&hidden_weights_, &hidden_bias_};
}

size_t Network::classify(const Sample& sample) const {
  const std::array<float, kClasses> probabilities = activate(sample).probabilities;
  return std::ranges::max_element(probabilities) - probabilities.begin();
}

}  // namespace fashion
