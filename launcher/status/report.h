#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "launcher/status/inspections.h"

namespace roundel::launcher {

/// A running job, as `roundel status` shows it.
struct JobReport {
  struct Worker {
    std::optional<uint32_t> rank;  ///< None for a newcomer.
    uint32_t tag = 0;
    std::string host;
    uint32_t slot = 0;
    std::string state;
    // The rest is known only of a worker that is inside the runtime, and has answered.
    std::optional<double> waiting_share{};
    std::string last_operation{};
    Duration since_last{};
    std::string waits_for{};
    double steps_per_second = 0;
    Inspections::Process process{};  ///< Known of any worker whose host has answered.
    bool is_spare = false;
  };

  struct Event {
    std::chrono::system_clock::time_point time;
    std::string text;
  };

  static constexpr const char* kNotAnswering = "not answering";

  std::string program;
  int pid = 0;
  Duration age{};
  bool is_elastic = false;
  uint64_t generation = 0;
  uint64_t commit = 0;
  bool has_stacks = false;
  std::vector<Worker> workers{};  ///< By rank, and then the newcomers.
  std::vector<Event> events{};    ///< Oldest first.

  /// The one that the others wait for: one that does not answer, or else the one that waits least. Null
  /// unless that one stands out from the noise.
  [[nodiscard]] const Worker* slowest() const;

  /// 0 if the program has no state, and so no steps that we know of.
  [[nodiscard]] double steps_per_second() const;

  [[nodiscard]] std::string table() const;
  [[nodiscard]] std::string json() const;  ///< One line.
};

}  // namespace roundel::launcher
