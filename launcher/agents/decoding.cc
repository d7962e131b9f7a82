#include "launcher/agents/decoding.h"

namespace roundel::launcher {
namespace {

std::optional<Event> decode_news(uint32_t host, const wire::WorkerNews& news) {
  const WorkerId worker{host, news.slot()};
  if (news.has_closing()) return event::Closing{worker, news.closing().sequence()};
  if (const wire::Saved& saved = news.saved(); news.has_saved()) {
    return event::Saved{worker,
                        saved.sequence(),
                        saved.error(),
                        saved.was_asked(),
                        {saved.parts().begin(), saved.parts().end()},
                        saved.part_count(),
                        saved.history()};
  }
  if (!news.has_training()) return std::nullopt;
  return event::Training{worker, static_cast<event::Training::Phase>(news.training().phase()),
                         Duration(std::min<uint64_t>(news.training().longest_step_ms(), UINT32_MAX))};
}

}  // namespace

std::optional<Event> decode_event(uint32_t host, const wire::FromAgent& message) {
  switch (message.body_case()) {
    case wire::FromAgent::kArrived: {
      const wire::Progress& progress = message.arrived().progress();
      return event::Arrived{{host, message.arrived().slot()},
                            {progress.keeps_state(),
                             {Generation::of(progress), progress.sequence()},
                             progress.steps_lost(),
                             static_cast<Stage>(progress.stage()),
                             progress.keeps_ranks(),
                             {progress.parts().begin(), progress.parts().end()},
                             progress.part_count()}};
    }
    case wire::FromAgent::kResumed: {
      const wire::Resumed& resumed = message.resumed();
      return event::Resumed{Generation::of(message), resumed.sequence(), resumed.from_disk(),
                            resumed.nccl_ms(), resumed.keeps_ranks()};
    }
    case wire::FromAgent::kLeft: {
      const wire::Left& left = message.left();
      const wire::Leave::Cause cause =
          wire::Leave::Cause_IsValid(left.cause()) ? left.cause() : wire::Leave::FAULT;
      return event::Left{{host, left.slot()},
                         Generation::of(message),
                         static_cast<event::Left::Cause>(cause),
                         left.reason(),
                         left.peers().empty() ? std::nullopt : std::optional(left.peers(0))};
    }
    case wire::FromAgent::kEnded: {
      const wire::Ended& ended = message.ended();
      return event::Ended{{host, ended.slot()},  static_cast<int>(ended.status()),
                          ended.reason(),        ended.stopped(),
                          ended.aborted(),       ended.signal(),
                          ended.out_of_memory(), ended.batch(),
                          ended.error_file(),    ended.is_early()};
    }
    case wire::FromAgent::kWorkerNews: return decode_news(host, message.worker_news());
    case wire::FromAgent::kProbed: {
      const wire::Probed& probed = message.probed();
      if (probed.diagnosis() == 0 || probed.targets().empty()) return std::nullopt;
      return event::Probed{probed.diagnosis(), host, probed.targets(0).host(), probed.error().empty()};
    }
    case wire::FromAgent::kGpuFault:
      return event::GpuFault{{host, message.gpu_fault().slot()}, message.gpu_fault().reason()};
    case wire::FromAgent::kDraining: return event::HostDraining{host};
    case wire::FromAgent::kFault: return event::Fault{.reason = message.fault().reason(), .host = host};
    case wire::FromAgent::kRejection:
      return event::Fault{.reason = message.rejection().reason(), .host = host, .is_final = true};
    default: return std::nullopt;
  }
}

}  // namespace roundel::launcher
