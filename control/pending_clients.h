#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>

#include "control/descriptors.h"
#include "control/event_loop.h"

namespace roundel {

enum class ClientState {
  kSilent,  ///< Its first message is not whole yet.
  kHeard,
  kGone,
};

/// A listener's clients that it has yet to authenticate or answer. They hold a share of the process's
/// descriptors at most. When it is full, one that has had its time makes room. Until then newcomers stay in
/// the kernel's queue, so a crowd of true clients is served in turn. Does no I/O.
///
/// `Client` has a `ClientState state()`, and its destructor disconnects it.
template <class Client>
class PendingClients {
 public:
  /// They are `most`, or as many as the limit of descriptors divided by `divisor` if that is less.
  explicit PendingClients(size_t most, size_t divisor = 8)
      : most_(std::clamp<size_t>(descriptor_limit() / divisor, 1, most)) {}

  /// Returns its id.
  template <class... Arguments>
  uint64_t add(Arguments&&... arguments) {
    entries_.try_emplace(++last_id_, steady_now(), std::forward<Arguments>(arguments)...);
    return last_id_;
  }

  [[nodiscard]] Client& at(uint64_t id) { return entries_.at(id).client; }
  [[nodiscard]] bool contains(uint64_t id) const { return entries_.contains(id); }
  void erase(uint64_t id) { entries_.erase(id); }

  /// For an Acceptor. Returns whether one more may be added now.
  [[nodiscard]] bool make_room() {
    if (entries_.size() < most_) return true;
    size_t silent = 0;
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      const ClientState state = entry->second.client.state();
      if (state == ClientState::kHeard) continue;
      if (state == ClientState::kGone || time_since(entry->second.since) >= kTimeToSpeak) {
        entries_.erase(entry);
        return true;
      }
      ++silent;
    }
    if (2 * silent >= most_ || time_since(entries_.begin()->second.since) < kTimeToFinish) return false;
    entries_.erase(entries_.begin());
    return true;
  }

 private:
  // A true client speaks as soon as it has connected. The rest may take round trips, and a busy CPU.
  static constexpr Duration kTimeToSpeak{100};
  static constexpr Duration kTimeToFinish{1'000};

  struct Entry {
    template <class... Arguments>
    explicit Entry(Time now, Arguments&&... arguments)
        : since(now), client(std::forward<Arguments>(arguments)...) {}
    Time since;
    Client client;
  };

  size_t most_;
  uint64_t last_id_ = 0;
  std::map<uint64_t, Entry> entries_;  ///< Oldest first.
};

}  // namespace roundel
