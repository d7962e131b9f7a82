#pragma once

#include "launcher/agents/bring_up.h"
#include "launcher/job/takeover_quorum.h"

namespace roundel::launcher {

enum class JobPhase { kStarting, kRunning, kFinished };

/// For an elastic job on standing agents, whose workers may have outlived an earlier launcher. It holds the
/// hosts back from BringUp until TakeoverQuorum has decided, and then adopts those workers or has them ended.
/// Use it on the loop's thread.
class Takeover {
 public:
  struct Callbacks {
    BringUp::Feed feed;
    std::function<void(const std::string& text)> warn;
    /// Comes before that event is fed, if there are workers to adopt.
    std::function<void(const event::Inherited&, const std::vector<Host>& ring)> on_adopting;
  };

  /// Keeps the references.
  Takeover(HostTable& hosts, Commands& commands, Fleet& fleet, BringUp& bring_up, const JobPhase& phase,
           Callbacks callbacks)
      : hosts_(hosts),
        commands_(commands),
        fleet_(fleet),
        bring_up_(bring_up),
        phase_(phase),
        callbacks_(std::move(callbacks)) {}

  void begin();
  void cancel() { quorum_.reset(); }
  /// From begin() until the decision.
  [[nodiscard]] bool is_pending() const { return quorum_.has_value(); }

  /// A host has connected: with a snapshot at any time, and without one only while is_pending().
  void hear(uint32_t host, const std::optional<wire::SessionSnapshot>& snapshot);
  /// For a host that is lost or released.
  void forget(uint32_t host);
  /// Call it often: hosts that do not answer are waited for only so long.
  void try_to_decide();

 private:
  void adopt(const TakeoverQuorum& quorum, const TakeoverQuorum::Decision& decision);

  HostTable& hosts_;
  Commands& commands_;
  Fleet& fleet_;
  BringUp& bring_up_;
  const JobPhase& phase_;
  Callbacks callbacks_;
  std::optional<TakeoverQuorum> quorum_;
};

}  // namespace roundel::launcher
