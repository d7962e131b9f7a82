#pragma once

#include "launcher/membership/events.h"
#include "proto/agent.pb.h"

// What an agent says of its workers, as events for Membership.

namespace roundel::launcher {

[[nodiscard]] inline event::Joined joined_event(uint32_t host, const wire::Joined& joined) {
  const wire::Progress& progress = joined.progress();
  return {{host, joined.slot()},
          {progress.keeps_state(), {Generation::of(progress), progress.sequence()}, progress.steps_lost()}};
}

[[nodiscard]] inline event::Left left_event(uint32_t host, Generation generation, const wire::Left& left) {
  event::Left::Cause cause = event::Left::Cause::kFault;
  if (left.cause() == wire::Leave::CHOICE) cause = event::Left::Cause::kChoice;
  if (left.cause() == wire::Leave::CONSEQUENCE) cause = event::Left::Cause::kConsequence;
  return {{host, left.slot()}, generation, cause, left.reason()};
}

[[nodiscard]] inline event::Ended ended_event(uint32_t host, const wire::Ended& ended) {
  return {{host, ended.slot()},  static_cast<int>(ended.status()),
          ended.reason(),        ended.stopped(),
          ended.aborted(),       ended.signal(),
          ended.out_of_memory(), ended.batch()};
}

}  // namespace roundel::launcher
