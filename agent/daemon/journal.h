#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/agent.pb.h"

namespace roundel::agent {

/// Notes what a launcher and this host's agent tell each other, as far as the launcher's successor will need
/// it. Its size does not grow with the job's age. Does no I/O.
class Journal {
 public:
  void note(const wire::ToAgent& order);
  void note(const wire::FromAgent& message);

  [[nodiscard]] bool is_set_up() const { return tenure_.has_prepared(); }

  /// Whether the latest generation has workers of this host.
  [[nodiscard]] bool has_members() const;

  /// Whether those have all reached the end of their program.
  [[nodiscard]] bool has_succeeded() const;

  [[nodiscard]] wire::Tenure describe() const;

  /// What brings a launcher from the latest generation's beginning to now.
  [[nodiscard]] std::vector<wire::FromAgent> replay() const;

 private:
  struct Worker {
    wire::Tenure::Worker facts;
    std::optional<wire::FromAgent> left;
    std::optional<wire::FromAgent> joined;
    std::optional<wire::FromAgent> ended;
  };

  void form(const wire::ToAgent& order);

  std::string name_;
  wire::Tenure tenure_;                 ///< Without the workers.
  std::map<uint32_t, Worker> workers_;  ///< By slot.
  std::optional<wire::FromAgent> draining_;
  std::optional<wire::FromAgent> fault_;
  std::map<std::string, wire::FromAgent> published_;  ///< By key, like the next.
  std::map<std::string, wire::FromAgent> awaited_;
};

}  // namespace roundel::agent
