// Data-parallel training with Roundel. All that concerns other workers is in this file.
//
//   roundel run -np 4 -H a:2,b:2 build/bin/train_fashion_mnist
//
// Every worker holds the whole network and takes a share of each batch. The shares' gradients are summed, so
// all workers take the same step: the one that a single worker would take on the whole batch.
#include <roundel/elastic.hpp>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <system_error>

#include "dataset.h"
#include "network.h"
#include "settings.h"

namespace fashion {
namespace {

constexpr size_t kBatchSize = 128;  // Of all workers together.
constexpr float kLearningRate = 0.1F;
constexpr size_t kStepsPerReport = 100;
constexpr size_t kStepsPerCommit = 10;
constexpr uint32_t kSeed = 1;

/// This rank's part of the samples. Parts differ in length by one at most.
std::span<const Sample> my_share(const roundel::Context& job, std::span<const Sample> samples) {
  const size_t begin = samples.size() * job.rank() / job.size();
  const size_t end = samples.size() * (job.rank() + 1) / job.size();
  return samples.subspan(begin, end - begin);
}

/// `share` is this rank's part of a batch of `batch_size`. Returns its part of the batch's mean loss.
float train_step(const roundel::Context& job, Network& network, std::span<const Sample> share,
                 size_t batch_size, float learning_rate) {
  std::vector<roundel::Request> requests;
  // Shares may differ in length, so the mean over the batch is not the average over ranks.
  const auto start_averaging = [&](Parameter* parameter) {
    requests.push_back(
        job.allreduce_async(parameter->gradient, parameter->gradient,
                            {.name = parameter->name, .op = ROUNDEL_SUM, .postscale = 1.0 / batch_size}));
  };

  const float loss = network.forward(share);
  // The output layer's gradients travel while the hidden layer's are computed.
  std::ranges::for_each(network.backward_output(), start_averaging);
  std::ranges::for_each(network.backward_hidden(), start_averaging);
  for (roundel::Request& request : requests) request.wait();

  for (Parameter* parameter : network.parameters()) parameter->descend(learning_rate);
  return loss / batch_size;
}

/// Whatever is here is rolled back after a failure, and sent to workers that join.
struct Training {
  Training(const roundel::Context& job, const Dataset& data)
      // Ranks start from different weights, and the first sync gives them all those of rank 0.
      : network(kSeed + job.rank()),
        state(job),
        sampler(job, state, "sampler", data.samples().size(), kSeed) {
    state.track("step", roundel::Tensor::scalar(step));
    for (Parameter* parameter : network.parameters()) {
      state.track(parameter->name, parameter->values);
      state.track(parameter->name + ".velocity", parameter->velocity);
    }
  }

  Network network;
  uint64_t step = 0;
  roundel::State state;
  roundel::Sampler sampler;
};

void train(const roundel::Context& job, Training& training, const Dataset& data, size_t steps) {
  double loss = 0;
  size_t unreported = 0;
  for (uint64_t& step = training.step; step < steps;) {
    const size_t batch_size = training.sampler.next_size(kBatchSize);
    std::vector<Sample> share;
    for (const uint64_t index : training.sampler.deal(kBatchSize)) share.push_back(data.samples()[index]);
    loss += train_step(job, training.network, share, batch_size, kLearningRate * (steps - step) / steps);
    ++unreported;
    if (++step % kStepsPerReport == 0 || step == steps) {
      job.allreduce(roundel::Tensor::scalar(loss), roundel::Tensor::scalar(loss),
                    {.name = "loss", .op = ROUNDEL_SUM});
      if (job.rank() == 0)
        std::printf("step %4zu/%zu  loss %.4f\n", static_cast<size_t>(step), steps, loss / unreported);
      loss = unreported = 0;
    }
    if (step % kStepsPerCommit == 0 || step == steps) {
      training.state.commit();
    } else {
      training.state.check_hosts();
    }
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

  Training training(job, training_data);
  double test_accuracy = 0;
  // In an elastic job this begins again, from the last commit, whenever workers come or go.
  const bool is_needed = training.state.run([&] {
    train(job, training, training_data, settings.steps);
    test_accuracy = accuracy(job, training.network, test_data);
  });
  if (!is_needed) return;
  if (!settings.weights_folder.empty()) save_weights(training.network, settings.weights_folder, job.rank());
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
