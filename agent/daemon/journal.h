#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/agent.pb.h"

namespace roundel::agent {

/// Records the messages between a launcher and this host's agent that a later launcher needs to take the
/// workers over. It keeps only the latest generation, so it does not grow. Does no I/O.
class Journal {
 public:
  void note(const wire::ToAgent& command);
  void note(const wire::FromAgent& message);

  [[nodiscard]] bool is_set_up() const { return snapshot_.has_prepared(); }

  /// Whether the latest generation has workers of this host.
  [[nodiscard]] bool has_members() const;

  /// Whether those have all reached the end of their program.
  [[nodiscard]] bool has_succeeded() const;

  [[nodiscard]] wire::SessionSnapshot describe() const;

  /// What brings a launcher from the latest generation's beginning to now.
  [[nodiscard]] std::vector<wire::FromAgent> replay() const;

 private:
  struct Worker {
    wire::SessionSnapshot::Worker facts;
    std::optional<wire::FromAgent> training;
    std::optional<wire::FromAgent> left;
    std::optional<wire::FromAgent> arrived;
    std::optional<wire::FromAgent> ended;
  };

  void note_single(const wire::FromAgent& message);
  void form(const wire::ToAgent& command);

  std::string name_;
  wire::SessionSnapshot snapshot_;      ///< Without the workers.
  std::map<uint32_t, Worker> workers_;  ///< By slot.
  std::optional<wire::FromAgent> draining_;
  std::map<uint32_t, wire::FromAgent> saved_;  ///< By slot: its newest checkpoint, or its parts of that.
  std::optional<wire::FromAgent> fault_;
  std::map<std::string, wire::FromAgent> published_;  ///< By key, like the next.
  std::map<std::string, wire::FromAgent> awaited_;
};

}  // namespace roundel::agent
