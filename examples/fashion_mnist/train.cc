// Data-parallel training with Roundel. All that concerns other workers is in this file.
//
//   roundel run -np 4 -H a:2,b:2 build/bin/train_fashion_mnist
//
// Every worker holds the whole network and takes a share of each batch. The shares' gradients are summed, so
// all workers take the same step: the one that a single worker would take on the whole batch.
#include <roundel/roundel.hpp>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <random>
#include <system_error>

#include "dataset.h"
#include "network.h"
#include "settings.h"

namespace fashion {
namespace {

constexpr size_t kBatchSize = 128;  // Of all workers together.
constexpr float kLearningRate = 0.1F;
constexpr size_t kStepsPerReport = 100;
constexpr uint32_t kSeed = 1;

/// This rank's part of the samples. Parts differ in length by one at most.
std::span<const Sample> my_share(const roundel::Context& job, std::span<const Sample> samples) {
  const size_t begin = samples.size() * job.rank() / job.size();
  const size_t end = samples.size() * (job.rank() + 1) / job.size();
  return samples.subspan(begin, end - begin);
}

/// Deals batches, shuffling before each epoch. The seed is fixed, so all ranks see the same ones.
class Batches {
 public:
  explicit Batches(std::span<const Sample> samples) : samples_(samples.begin(), samples.end()) {}

  std::span<const Sample> next() {
    const size_t size = std::min(kBatchSize, samples_.size());
    if (remaining_ < size) {
      std::ranges::shuffle(samples_, random_);
      remaining_ = samples_.size();
    }
    remaining_ -= size;
    return std::span(samples_).subspan(remaining_, size);
  }

 private:
  std::vector<Sample> samples_;
  size_t remaining_ = 0;
  std::mt19937 random_{kSeed};
};

/// Returns this rank's part of the batch's mean loss.
float train_step(const roundel::Context& job, Network& network, std::span<const Sample> batch,
                 float learning_rate) {
  std::vector<roundel::Request> requests;
  // Shares may differ in length, so the mean over the batch is not the average over ranks.
  const auto start_averaging = [&](Parameter* parameter) {
    requests.push_back(
        job.allreduce_async(parameter->gradient, parameter->gradient,
                            {.name = parameter->name, .op = ROUNDEL_SUM, .postscale = 1.0 / batch.size()}));
  };

  const float loss = network.forward(my_share(job, batch));
  // The output layer's gradients travel while the hidden layer's are computed.
  std::ranges::for_each(network.backward_output(), start_averaging);
  std::ranges::for_each(network.backward_hidden(), start_averaging);
  for (roundel::Request& request : requests) request.wait();

  for (Parameter* parameter : network.parameters()) parameter->descend(learning_rate);
  return loss / batch.size();
}

void train(const roundel::Context& job, Network& network, const Dataset& data, size_t steps) {
  Batches batches(data.samples());
  for (size_t step = 0; step < steps;) {
    const size_t stretch = std::min(kStepsPerReport, steps - step);
    double loss = 0;
    for (size_t i = 0; i < stretch; ++i, ++step) {
      loss += train_step(job, network, batches.next(), kLearningRate * (steps - step) / steps) / stretch;
    }
    job.allreduce(roundel::Tensor::scalar(loss), roundel::Tensor::scalar(loss),
                  {.name = "loss", .op = ROUNDEL_SUM});
    if (job.rank() == 0) std::printf("step %4zu/%zu  loss %.4f\n", step, steps, loss);
  }
}

double accuracy(const roundel::Context& job, const Network& network, const Dataset& data) {
  int64_t correct = std::ranges::count_if(my_share(job, data.samples()), [&](const Sample& sample) {
    return network.classify(sample) == sample.label;
  });
  job.allreduce(roundel::Tensor::scalar(correct), roundel::Tensor::scalar(correct),
                {.name = "correct", .op = ROUNDEL_SUM});
  return static_cast<double>(correct) / data.samples().size();
}

void save_weights(Network& network, const std::filesystem::path& folder, int rank) {
  std::error_code ignored;  // Opening the file fails too, then.
  std::filesystem::create_directories(folder, ignored);
  const std::filesystem::path path = folder / ("rank-" + std::to_string(rank) + ".f32");
  std::ofstream file(path, std::ios::binary);
  for (const Parameter* parameter : network.parameters()) {
    const std::span bytes = std::as_bytes(std::span(parameter->values));
    file.write(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  if (!file.flush()) {
    throw std::runtime_error("cannot write " + path.string() + ": " + std::generic_category().message(errno) +
                             "\n  Give --save-weights a folder that every host can write to.");
  }
}

void run(const Settings& settings) {
  const Dataset training_data(settings.data, "train");
  const Dataset test_data(settings.data, "t10k");

  const roundel::Context job;
  if (job.rank() == 0) {
    std::printf("training on %zu images with %d worker%s\n", training_data.samples().size(), job.size(),
                job.size() == 1 ? "" : "s");
  }

  // Ranks start from different weights, as they would if only rank 0 had read a checkpoint.
  Network network(kSeed + job.rank());
  for (Parameter* parameter : network.parameters()) {
    job.broadcast(parameter->values, /*root_rank=*/0, {.name = parameter->name});
  }

  train(job, network, training_data, settings.steps);
  const double test_accuracy = accuracy(job, network, test_data);
  if (!settings.weights_folder.empty()) save_weights(network, settings.weights_folder, job.rank());
  if (job.rank() == 0) std::printf("test accuracy: %.3f\n", test_accuracy);
}

}  // namespace
}  // namespace fashion

int main(int argc, char** argv) {
  // Under the launcher, standard output is a pipe, and progress would otherwise show only at the end.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    const fashion::Settings settings = fashion::parse_settings({argv + 1, argv + argc});
    if (settings.help) {
      std::cout << fashion::kUsage;
    } else {
      fashion::run(settings);
    }
    return 0;
  } catch (const std::invalid_argument& error) {
    std::cerr << "train_fashion_mnist: " << error.what() << "\n\n" << fashion::kUsage;
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "train_fashion_mnist: " << error.what() << '\n';
    return 1;
  }
}
