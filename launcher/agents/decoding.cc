#include "launcher/agents/decoding.h"

namespace roundel::launcher {

std::optional<Event> decode_event(uint32_t host, const wire::FromAgent& message) {
  switch (message.body_case()) {
    case wire::FromAgent::kArrived: {
      const wire::Progress& progress = message.arrived().progress();
      return event::Arrived{
          {host, message.arrived().slot()},
          {progress.keeps_state(), {Generation::of(progress), progress.sequence()}, progress.steps_lost()}};
    }
    case wire::FromAgent::kResumed: {
      const wire::Resumed& resumed = message.resumed();
      return event::Resumed{Generation::of(message), resumed.sequence(), resumed.from_disk(),
                            resumed.nccl_ms()};
    }
    case wire::FromAgent::kLeft: {
      const wire::Left& left = message.left();
      event::Left::Cause cause = event::Left::Cause::kFault;
      if (left.cause() == wire::Leave::CHOICE) cause = event::Left::Cause::kChoice;
      if (left.cause() == wire::Leave::CONSEQUENCE) cause = event::Left::Cause::kConsequence;
      return event::Left{{host, left.slot()}, Generation::of(message), cause, left.reason()};
    }
    case wire::FromAgent::kEnded: {
      const wire::Ended& ended = message.ended();
      return event::Ended{{host, ended.slot()},  static_cast<int>(ended.status()),
                          ended.reason(),        ended.stopped(),
                          ended.aborted(),       ended.signal(),
                          ended.out_of_memory(), ended.batch()};
    }
    case wire::FromAgent::kDraining: return event::HostDraining{host};
    case wire::FromAgent::kFault: return event::Fault{.reason = message.fault().reason(), .host = host};
    case wire::FromAgent::kRejection:
      return event::Fault{.reason = message.rejection().reason(), .host = host, .is_final = true};
    default: return std::nullopt;
  }
}

}  // namespace roundel::launcher
