#include "collectives/group.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "collectives/exchange.h"
#include "collectives/interpreter.h"
#include "collectives/schedules/planner.h"

namespace roundel::collectives {
namespace {

// What is gathered comes with its sizes, which should not push a power of two over the limit.
constexpr size_t kRoomForSizes = 256;

std::optional<schedules::Planner> planner_for(const Layout& layout) {
  if (layout.hosts() == 1) return std::nullopt;
  return std::make_optional<schedules::Planner>(layout);
}

// Each rank's payload is read whole by another, while bulk steps are cheap and share the work.
size_t inline_limit_on_one_host(const Layout& layout) {
  return std::clamp<size_t>((32 << 10) / layout.size() / kCacheLine * kCacheLine, 1 << 10, 16 << 10);
}

}  // namespace

struct Group::Transports {
  Transports(const Layout& layout, const std::string& label, Provider& provider, Alarm& alarm, bool crowded)
      : planner(planner_for(layout)),
        inline_limit(planner ? planner->inline_limit() : inline_limit_on_one_host(layout)),
        local(layout, inline_limit + kRoomForSizes, label, provider, alarm, crowded),
        mesh(layout, label, provider, alarm, crowded),
        exchange(layout, local, mesh, planner ? planner->exchange_rounds() : 0, inline_limit + kRoomForSizes),
        interpreter(layout, label, provider, local, mesh) {}

  std::optional<schedules::Planner> planner;
  size_t inline_limit;
  shm::LocalGroup local;
  tcp::Mesh mesh;
  Exchange exchange;
  Interpreter interpreter;
  std::set<schedules::LinkSet> connected;
};

Group::Group(Layout layout, const std::string& label, Provider& provider, Alarm& alarm, bool crowded)
    : layout_(std::move(layout)),
      alarm_(alarm),
      transports_(std::make_unique<Transports>(layout_, label, provider, alarm, crowded)),
      inline_limit_(transports_->inline_limit),
      gather_limit_(transports_->exchange.gather_limit()) {}

Group::~Group() = default;

bool Group::exchange(uint64_t digest, const InlinePayload& inlined) {
  alarm_.throw_if_raised();
  return transports_->exchange.run(digest, inlined);
}

std::span<const std::span<const std::byte>> Group::gathered() const {
  return transports_->exchange.gathered();
}

void Group::await_exchange(const std::atomic<bool>& has_work) { transports_->exchange.await(has_work); }

void Group::wake() { transports_->local.wake(); }

schedules::Planner& Group::planner() { return transports_->planner.value(); }

shm::LocalGroup& Group::local() { return transports_->local; }

void Group::run(const schedules::Schedule& schedule, const std::byte* input, std::byte* output) {
  if (transports_->connected.insert(schedule.link_set()).second) {
    transports_->mesh.connect(schedule.peers());
    // Otherwise a member could finish and leave while others are still connecting, which would interrupt
    // them.
    exchange(0);
  }
  transports_->interpreter.run(schedule, input, output);
}

void Group::close() {
  transports_->local.close();
  transports_->mesh.close();
}

}  // namespace roundel::collectives
