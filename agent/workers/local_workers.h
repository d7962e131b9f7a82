#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "agent/gpus/bindings.h"
#include "agent/workers/control_channels.h"
#include "agent/workers/worker_listener.h"
#include "proto/agent.pb.h"

namespace roundel::agent {

/// Tracks whether each of this host's workers is outside the runtime, waits at the rendezvous, or is a member
/// of the generation. It reports each change to the launcher, and each departure to the members. Use it on
/// the loop's thread.
class LocalWorkers {
 public:
  using Kill = std::function<void(uint32_t slot)>;

  /// `links` is null in a job of one host.
  LocalWorkers(EventLoop& loop, std::string own_name, Links* links, ToLauncher to_launcher, Kill kill);

  /// From now on a member is killed if it gives no heartbeat for `frozen`, and any other worker if it is
  /// stopped for so long; unless that is 0.
  void set_timeouts(Duration frozen, Duration link);

  /// Expects a worker in the slot. Returns the variables that lead it here.
  [[nodiscard]] std::vector<std::string> expect(uint32_t slot, uint32_t rank, bool is_spare = false);

  /// The slot's process is gone. `how` completes "rank 2 on gpu1 ...", and `ended` says the rest.
  /// It may come twice, if the first is early.
  void end(uint32_t slot, const std::string& how, wire::Ended ended);

  /// Whether some process of the worker is a member of the generation.
  [[nodiscard]] bool is_member(uint32_t slot) const;

  /// Whether the worker has been told of a failure, or would be, and so may have something to report.
  [[nodiscard]] bool is_inside_runtime(uint32_t slot) const;

  /// How much longer than others it may need to report a failure.
  [[nodiscard]] Duration abort_time(uint32_t slot) const { return slots_.at(slot).abort_time; }

  /// The slots that write the newest commit if the launcher is lost: that of the latest generation's rank 0,
  /// or all of that generation if the state is partitioned.
  [[nodiscard]] std::vector<uint32_t> find_writers() const;

  [[nodiscard]] ControlChannels& channels() { return channels_; }

  // From the launcher.
  void note_keeps_ranks() { keeps_ranks_ = true; }
  void form(Generation generation, const wire::Formation& formation, const Bindings& bindings = {});
  void refuse(uint32_t slot, const std::string& reason, const wire::Refusal& kind = {});
  void evict(uint32_t slot, const std::string& because);
  void abort(Generation generation, const wire::Abort& abort);
  void learn(Generation generation, const wire::Id& id);
  /// Passes a message on to every member.
  void tell_members(Generation generation, wire::ToWorker message);

  /// The launcher is gone: aborts the members and refuses everybody else.
  void close(const std::string& reason);

 private:
  enum class Standing { kOutside, kWaiting, kMember, kEnded };

  struct Slot {
    explicit Slot(EventLoop& loop) : status_wait(loop), kill_timer(loop) {}
    Standing standing = Standing::kOutside;
    std::shared_ptr<Connection> connection;
    uint32_t rank = 0;          ///< In its latest generation.
    Generation generation;      ///< Its latest.
    bool has_bad_news = false;  ///< It was refused, or left for another reason than choice.
    bool aborted = false;       ///< As a member, it was sent an Abort that was not orderly.
    Timer status_wait;          ///< Pending while a member has hung up without a word.
    Timer kill_timer;           ///< Pending from when it is found stuck.
    std::string killed_because;
    std::optional<Duration> silence;  ///< While it owes heartbeats.
    Duration stopped_for{};           ///< While it owes none.
    bool rejoins = false;
    Duration abort_time{};  ///< Of its GPU work.
    std::string title;      ///< Of a spare, until it has a rank.
  };

  void arrive(uint32_t id, const wire::Rendezvous& request, std::shared_ptr<Connection> connection);
  void hear(uint32_t id, const std::string& bytes);
  void look_for_frozen();
  void kill(uint32_t id, std::string because);
  void kill_soon(uint32_t id, bool is_held);
  void hang_up(uint32_t id);
  void leave(uint32_t id, const wire::Leave& leave);
  void report_left(uint32_t id, const wire::Leave& leave, bool was_member);
  void depart(Slot& slot, const std::string& reason, bool orderly);
  void send(uint32_t id, wire::ToWorker& message, Fd descriptor);
  [[nodiscard]] std::string name_of(const Slot& slot) const;

  EventLoop& loop_;
  std::string own_name_;
  Links* links_;
  ToLauncher to_launcher_;
  Kill kill_;
  std::map<uint32_t, Slot> slots_;
  Generation generation_;
  std::optional<GenerationServices> services_;
  std::set<std::pair<uint32_t, bool>> announced_;  ///< Rank and `orderly` of this generation's Aborts.
  std::string closed_because_;
  bool keeps_ranks_ = false;
  Duration frozen_after_{};
  Duration link_timeout_{};
  Timer next_look_{loop_};
  uint64_t looks_ = 0;
  ControlChannels channels_{loop_, to_launcher_};
  WorkerListener listener_;
};

}  // namespace roundel::agent
