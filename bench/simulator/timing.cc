#include "bench/simulator/timing.h"

#include <algorithm>
#include <queue>

#include "bench/simulator/value.h"

namespace roundel::simulator {
namespace {

// What Linux hands a network card at once.
constexpr size_t kSegmentBytes = size_t{64} << 10;

class TimedRun {
 public:
  TimedRun(const Cluster& cluster, const Layout& layout, const Schedules& schedules, const Scope& scope,
           size_t header)
      : cluster_(cluster),
        layout_(layout),
        is_one_host_(scope.is_one_host),
        header_(header),
        hosts_(is_one_host_ ? 1 : layout.hosts()),
        cores_(cluster.cores) {
    for (int member = 0; member < layout.leader(static_cast<int>(hosts_.size())); ++member) {
      std::unique_ptr<Schedule> schedule = schedules(member);
      Pipeline pipeline = schedule->pipeline();
      if (scope.slabs != 0) pipeline.slabs = std::min(pipeline.slabs, scope.slabs);
      const int host = layout.host_of(member);
      ranks_.push_back(
          {std::move(schedule), RoundOrder(pipeline), host, std::vector<Slot>(slots_of(pipeline))});
      hosts_[host].barriers.resize(slots_of(pipeline));
    }
  }

  double run() {
    for (int member = 0; member < std::ssize(ranks_); ++member) resume(member);
    while (!events_.empty()) {
      const Event event = events_.top();
      events_.pop();
      now_ = event.time;
      handle(event);
    }
    if (done_ != ranks_.size()) throw Fault("deadlock: a member waits when nothing is under way");
    return end_;
  }

 private:
  struct Segment {
    uint32_t turn = 0;  ///< Its round's place in the RoundOrder, from 1.
    uint32_t bytes = 0;
    uint16_t slot = 0;
    bool is_first = false;  ///< Of its message.
  };

  /// Work for a core, after which it sends a segment to `peer` if that has bytes.
  struct Task {
    double seconds = 0;
    int peer = 0;
    Segment segment{};
    bool is_barrier = false;
  };

  struct Slot {
    size_t unread = 0;
    int barriers = 0;
  };

  struct Rank {
    std::unique_ptr<Schedule> schedule;
    RoundOrder order;
    int host;
    std::vector<Slot> slots;
    uint32_t turn = 0;          ///< The last that it has begun.
    std::vector<Task> tasks{};  ///< What is left of that, from the back.
    std::vector<Segment> inbox{};
    bool is_waiting = false;
  };

  struct Barrier {
    int arrivals = 0;
    int completed = 0;
  };

  struct Host {
    double uplink = 0;  ///< When it is free, as is the next.
    double downlink = 0;
    std::vector<Barrier> barriers;  ///< By slot.
  };

  struct Event {
    enum class Kind : uint8_t { kTaskDone, kAtDownlink, kDelivered, kBarrierDone };

    double time;
    int member;
    Kind kind;
    Segment segment{};

    bool operator<(const Event& other) const { return time > other.time; }
  };

  void handle(const Event& event) {
    Rank& rank = ranks_[event.member];
    Host& host = hosts_[rank.host];
    switch (event.kind) {
      case Event::Kind::kTaskDone: finish_task(event.member); return resume(event.member);
      case Event::Kind::kAtDownlink:
        host.downlink = std::max(host.downlink, now_) + event.segment.bytes / cluster_.bandwidth;
        return events_.push({host.downlink, event.member, Event::Kind::kDelivered, event.segment});
      case Event::Kind::kDelivered:
        rank.inbox.push_back(event.segment);
        if (rank.is_waiting) resume(event.member);
        return;
      case Event::Kind::kBarrierDone:
        ++host.barriers[event.segment.slot].completed;
        for (int member = layout_.leader(rank.host); member < layout_.leader(rank.host + 1); ++member) {
          if (ranks_[member].is_waiting) resume(member);
        }
    }
  }

  /// Goes on until the member has work for its core, must wait, or is done.
  void resume(int member) {
    Rank& rank = ranks_[member];
    rank.is_waiting = false;
    while (rank.tasks.empty()) {
      const bool is_done = rank.order.is_done();
      if (is_done && std::ranges::all_of(rank.slots, [](const Slot& slot) { return slot.unread == 0; })) {
        ++done_;
        end_ = now_;
        return;
      }
      const size_t slot = rank.order.slab() % rank.slots.size();
      if (!is_done && rank.slots[slot].unread == 0 &&
          rank.slots[slot].barriers == hosts_[rank.host].barriers[slot].completed) {
        begin_round(member, slot);
      } else if (!read_inbox(rank)) {
        rank.is_waiting = true;
        return;
      }
    }
    double end = now_ + rank.tasks.back().seconds;
    if (!cores_.empty() && end > now_) {
      double& core = cores_[member % cores_.size()];
      end = core = std::max(core, now_) + rank.tasks.back().seconds;
    }
    events_.push({end, member, Event::Kind::kTaskDone});
  }

  void finish_task(int member) {
    Rank& rank = ranks_[member];
    Host& host = hosts_[rank.host];
    const Task task = rank.tasks.back();
    rank.tasks.pop_back();
    if (task.is_barrier && ++host.barriers[task.segment.slot].arrivals % layout_.host_size(rank.host) == 0)
      events_.push({now_ + cluster_.barrier, member, Event::Kind::kBarrierDone, task.segment});
    if (task.segment.bytes == 0) return;
    const double start = std::max(host.uplink, now_);
    host.uplink = start + task.segment.bytes / cluster_.bandwidth;
    events_.push({start + cluster_.latency, task.peer, Event::Kind::kAtDownlink, task.segment});
  }

  [[nodiscard]] double cost_in_socket(const Segment& segment) const {
    return (segment.is_first ? cluster_.overhead : 0) + segment.bytes / cluster_.socket_bandwidth;
  }

  /// One pass over the sockets, as in Mesh::progress().
  bool read_inbox(Rank& rank) {
    double seconds = 0;
    const size_t read = std::erase_if(rank.inbox, [&](const Segment& segment) {
      if (segment.turn > rank.turn) return false;
      seconds += cost_in_socket(segment);
      rank.slots[segment.slot].unread -= segment.bytes;
      return true;
    });
    if (read != 0) rank.tasks.push_back({seconds});
    return read != 0;
  }

  void begin_round(int member, size_t slot) {
    Rank& rank = ranks_[member];
    const Segment blank{++rank.turn, 0, static_cast<uint16_t>(slot)};
    const auto compute = [&](size_t bytes) {
      if (rank.tasks.empty() || rank.tasks.back().is_barrier || rank.tasks.back().segment.bytes != 0)
        rank.tasks.emplace_back();
      rank.tasks.back().seconds += static_cast<double>(bytes) / cluster_.copy_bandwidth;
    };
    const auto meet = [&] {
      if (layout_.host_size(rank.host) == 1) return;
      ++rank.slots[slot].barriers;
      rank.tasks.push_back({0, 0, blank, true});
    };
    for (const Step& step : recorder_.record(*rank.schedule, rank.order.slab(), rank.order.round())) {
      if (step.kind == Step::Kind::kSend) queue_send(step.peer, header_ + step.length);
      if (step.kind == (is_one_host_ ? Step::Kind::kSend : Step::Kind::kReceive))
        rank.slots[slot].unread += header_ + step.length;
      if (step.kind == Step::Kind::kReduce)
        compute(step.length * step.sources.count * size_of(step.reduction.input));
      if (step.kind == Step::Kind::kBarrier) meet();
      if (step.kind != Step::Kind::kCopy) continue;
      flush(member, blank);
      compute(step.length);
    }
    flush(member, blank);
    const Pipeline& pipeline = rank.schedule->pipeline();
    if (pipeline.shared_bytes != 0 && rank.order.round() + 1 == pipeline.rounds) meet();
    std::ranges::reverse(rank.tasks);
    rank.order.advance();
  }

  /// All that goes to one peer between two flushes is one message.
  void queue_send(int peer, size_t bytes) {
    if (bytes == 0) return;
    const auto found = std::ranges::find(unflushed_.rbegin(), unflushed_.rend(), peer, &Message::peer);
    (found == unflushed_.rend() ? unflushed_.emplace_back(Message{peer, 0}) : *found).bytes += bytes;
  }

  void flush(int member, Segment segment) {
    for (const auto& [peer, bytes] : unflushed_) {
      for (size_t sent = 0; sent < bytes; sent += kSegmentBytes) {
        segment.bytes = static_cast<uint32_t>(std::min(bytes - sent, kSegmentBytes));
        segment.is_first = sent == 0;
        ranks_[member].tasks.push_back({cost_in_socket(segment), is_one_host_ ? member : peer, segment});
      }
    }
    unflushed_.clear();
  }

  struct Message {
    int peer;
    size_t bytes;
  };

  const Cluster& cluster_;
  const Layout& layout_;
  bool is_one_host_;
  size_t header_;
  std::vector<Host> hosts_;
  std::vector<Rank> ranks_;
  std::vector<double> cores_;  ///< When each of the shared ones is free.
  std::priority_queue<Event> events_;
  double now_ = 0;
  double end_ = 0;
  size_t done_ = 0;
  Recorder recorder_;
  std::vector<Message> unflushed_;
};

}  // namespace

double simulate(const Cluster& cluster, const Layout& layout, const Schedules& schedules, const Scope& scope,
                size_t header) {
  return TimedRun(cluster, layout, schedules, scope, header).run();
}

size_t effort_of_slab(const Layout& layout, const Schedules& schedules) {
  Recorder recorder;
  size_t effort = 0;
  for (int member = 0; member < layout.host_size(0); ++member) {
    const std::unique_ptr<Schedule> schedule = schedules(member);
    for (int round = 0; round < schedule->pipeline().rounds; ++round, ++effort) {
      for (const Step& step : recorder.record(*schedule, 0, round))
        effort += step.kind == Step::Kind::kSend ? divide_up(step.length, kSegmentBytes) : 1;
    }
  }
  return effort;
}

}  // namespace roundel::simulator
