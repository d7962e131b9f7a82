#include "collectives/tcp/relay.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "collectives/kernels/reduce.h"

namespace roundel::collectives::tcp {
namespace {

// Small enough to stay in cache between the kernel's copy and the reduction, and to keep both directions
// busy.
constexpr size_t kPieceBytes = size_t{128} << 10;

class Relay {
 public:
  Relay(Mesh& mesh, std::span<const std::byte> first, std::span<const Hop> hops, bool bulk)
      : next_(mesh.neighbours(bulk).next),
        previous_(mesh.neighbours(bulk).previous),
        landing_(mesh.landing().reserve(kPieceBytes)),
        first_(first),
        hops_(hops) {}

  void run(LinkWaiter waiter) {
    for (;;) {
      skip_finished();
      const std::span<const std::byte> ready = sendable();
      const bool receiving = arriving_ < hops_.size();
      if (ready.empty() && !receiving) return;
      const size_t sent =
          next_.send(ready.data(), receiving ? std::min(ready.size(), kPieceBytes) : ready.size());
      if (first_.empty()) {
        forwarded_ += sent;
      } else {
        first_ = first_.subspan(sent);
      }
      const bool received = receiving && receive(hops_[arriving_]);
      const std::array<LinkWaiter::Interest, 2> interests{
          {{&next_, !ready.empty(), false}, {&previous_, false, receiving}}};
      waiter.after_pass(sent != 0 || received, interests);
    }
  }

 private:
  static size_t target_bytes(const Hop& hop, size_t count) { return count * size_of(hop.reduction.output); }

  void skip_finished() {
    while (arriving_ < hops_.size() && arrived_ == hops_[arriving_].count) {
      ++arriving_;
      arrived_ = 0;
    }
    while (leaving_ < arriving_) {
      const Hop& hop = hops_[leaving_];
      if (hop.forward && forwarded_ < target_bytes(hop, hop.count)) break;
      ++leaving_;
      forwarded_ = 0;
    }
  }

  [[nodiscard]] std::span<const std::byte> sendable() const {
    if (!first_.empty()) return first_;
    if (leaving_ == hops_.size() || !hops_[leaving_].forward) return {};
    const Hop& hop = hops_[leaving_];
    return {hop.target + forwarded_,
            target_bytes(hop, leaving_ < arriving_ ? hop.count : arrived_) - forwarded_};
  }

  bool receive(const Hop& hop) {
    if (hop.operand == nullptr) {
      const size_t got = previous_.receive(hop.target + arrived_, hop.count - arrived_);
      arrived_ += got;
      return got != 0;
    }
    const size_t size = size_of(hop.reduction.input);
    const size_t wanted = std::min((hop.count - arrived_) * size, kPieceBytes);
    const size_t got = previous_.receive(landing_ + partial_, wanted - partial_);
    if (got == 0) return false;
    const size_t whole = (partial_ + got) / size;
    const std::array<const std::byte*, 2> sources{landing_, hop.operand + arrived_ * size};
    reduce(hop.reduction, sources, whole, hop.target + target_bytes(hop, arrived_));
    arrived_ += whole;
    partial_ = (partial_ + got) % size;
    std::memmove(landing_, landing_ + whole * size, partial_);
    return true;
  }

  Link& next_;
  Link& previous_;
  std::byte* landing_;
  std::span<const std::byte> first_;  ///< What is left of it.
  std::span<const Hop> hops_;
  size_t arriving_ = 0;   ///< The hop being received,
  size_t arrived_ = 0;    ///< its finished elements,
  size_t partial_ = 0;    ///< and the bytes of an unfinished one.
  size_t leaving_ = 0;    ///< The hop being forwarded,
  size_t forwarded_ = 0;  ///< and its bytes that are sent.
};

}  // namespace

void relay(Mesh& mesh, std::span<const std::byte> first, std::span<const Hop> hops, bool bulk) {
  Relay(mesh, first, hops, bulk).run(mesh.waiter());
}

}  // namespace roundel::collectives::tcp
