#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "collectives/schedules/schedule.h"
#include "collectives/slices.h"

namespace roundel::simulator {

using namespace collectives;             // NOLINT: the simulator speaks of little else.
using namespace collectives::schedules;  // NOLINT

/// Makes a member's schedule.
using Schedules = std::function<std::unique_ptr<Schedule>(int member)>;

struct Step {
  enum class Kind : uint8_t { kSend, kReceive, kCopy, kReduce, kBarrier };

  Kind kind;
  int peer = 0;
  Address from{};
  Address to{};
  size_t length = 0;  ///< In elements for kReduce, and otherwise in bytes.
  Reduction reduction{};
  Slice sources{};  ///< For Recorder::sources().
};

/// Lists the steps of one round at a time.
class Recorder final : private Steps {
 public:
  /// The steps last until the next call. Those for no bytes are among them only if they are transfers.
  std::span<const Step> record(const Schedule& schedule, size_t slab, int round) {
    steps_.clear();
    sources_.clear();
    schedule.round(slab, round, *this);
    return steps_;
  }

  [[nodiscard]] std::span<const Address> sources(const Step& step) const {
    return std::span(sources_).subspan(step.sources.first, step.sources.count);
  }

 private:
  void send(int member, Address from, size_t bytes) override {
    steps_.push_back({Step::Kind::kSend, member, from, {}, bytes});
  }
  void receive(int member, Address to, size_t bytes) override {
    steps_.push_back({Step::Kind::kReceive, member, {}, to, bytes});
  }
  void copy(Address from, Address to, size_t bytes) override {
    if (bytes != 0) steps_.push_back({Step::Kind::kCopy, 0, from, to, bytes});
  }
  void reduce(const Reduction& reduction, std::span<const Address> sources, size_t count,
              Address to) override {
    if (count == 0) return;
    steps_.push_back({Step::Kind::kReduce, 0, {}, to, count, reduction, {sources_.size(), sources.size()}});
    sources_.insert(sources_.end(), sources.begin(), sources.end());
  }
  void barrier() override { steps_.push_back({Step::Kind::kBarrier}); }

  std::vector<Step> steps_;
  std::vector<Address> sources_;
};

/// The places in the window that are in use, as in the Interpreter.
[[nodiscard]] inline size_t slots_of(const Pipeline& pipeline) {
  return std::min<size_t>(pipeline.window, pipeline.slabs);
}

}  // namespace roundel::simulator
