#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "launcher/membership/events.h"

// What Membership has the launcher do, in the order given.

namespace roundel::launcher {
namespace action {

/// Start a worker in every slot.
struct Start {};

/// Announce a new generation to every host.
struct Form {
  struct Member {
    uint32_t host = 0;
    std::vector<uint32_t> slots;
  };

  Generation generation;
  std::vector<Member> ring;  ///< In rank order.
};

/// Tell a waiting worker that no generation will come.
struct Refuse {
  WorkerId worker;
  std::string reason;
};

/// Tell every host that a rank is gone from the generation.
struct Abort {
  Generation generation;
  uint32_t rank = 0;
  std::string reason;
  bool orderly = false;  ///< As in Abort of proto/worker.proto.
};

/// Have every host signal its workers, and kill them after the grace period.
struct Stop {
  int signal = 0;
  bool after_report = false;        ///< Workers inside the runtime first get a moment to report their error.
  std::optional<WorkerId> awaited;  ///< Gets longer: it may be the first cause, and on its way out.
};

/// Close the connection to a host that is lost.
struct Drop {
  uint32_t host = 0;
};

/// No worker is left. Comes once.
struct Finish {};

}  // namespace action

using Action = std::variant<action::Start, action::Form, action::Refuse, action::Abort, action::Stop,
                            action::Drop, action::Finish>;

}  // namespace roundel::launcher
