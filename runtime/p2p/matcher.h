#pragma once

#include <list>
#include <map>
#include <memory>

#include "runtime/generation/gpu.h"
#include "runtime/p2p/channel.h"

namespace roundel::runtime {

/// Pairs sends with receives, and has their bytes moved. It has no lock and no thread, and never blocks.
///
/// A send finishes only once a receive has matched it, so both learn of a mismatch, and no rank holds more
/// than the offers of its peers' unfinished sends. Between two ranks, those of one group and tag match in
/// order. GPU tensors go to NCCL only then too, so a receive that waits holds up nothing on the GPU.
class Matcher final : Channel::Handler {
 public:
  struct Hooks {
    std::function<void(Operation&)> finish;
    /// The operation is now the GPU executor's. Returns what that is to call.
    std::function<Gpu::GpuExecutor::Finish(Operation&)> hand_over;
  };

  Matcher(const Topology& topology, collectives::Provider& provider, collectives::Alarm& alarm, Gpu& gpu,
          Hooks hooks)
      : rank_(topology.rank()),
        streams_(topology.world(), provider, alarm),
        gpu_(gpu),
        hooks_(std::move(hooks)) {}

  void add(Operation& operation);
  /// Returns whether any bytes have moved. Throws Interrupted for a broken channel.
  bool advance();

  /// Forgets all but the operations that a rank which `is_readable` may have finished on its side, and
  /// returns the forgotten ones.
  [[nodiscard]] Operations abandon(const std::function<bool(int rank)>& is_readable);

  /// Those that are not yet with the GPU executor, oldest first.
  [[nodiscard]] const Operations& unfinished() const { return unfinished_; }

  [[nodiscard]] collectives::Streams& streams() { return streams_; }
  /// Calls the function of that name in streams() for each channel in use.
  void watch();
  void check_paths();

 private:
  struct Offer {
    int rank;
    Message message;
    std::string payload;
  };
  /// A send that has been offered, or a receive that has accepted one and waits for more.
  struct Open {
    Operation* operation;
    std::unique_ptr<Gpu::GpuExecutor::Reservation> reservation{};
  };
  using Name = std::pair<int, uint64_t>;  ///< Of a send: its rank and id.

  [[nodiscard]] std::byte* destination(int rank, const Message& message) override;
  void on_received(int rank, const Message& message, std::string payload) override;
  void on_sent(const Message& message, Operation& operation) override;

  Channel& channel(int rank);
  [[nodiscard]] bool is_used(const Channel& channel) const { return channel.users != 0 || wildcards_ != 0; }
  void match(Operation& receive, const Offer& offer);
  void on_accepted(int rank, const Message& message);
  uint64_t reserve_launch(const Name& name);
  void launch(const Name& name, uint64_t number);
  void forget(Operation& operation);
  void finish(Operation& operation);

  const int rank_;
  collectives::Streams streams_;
  Gpu& gpu_;
  Hooks hooks_;
  std::map<int, Channel> channels_;
  Operations unfinished_;
  std::list<Operation*> posted_;  ///< The receives that have no offer,
  std::list<Offer> offers_;       ///< and the reverse.
  std::map<Name, Open> open_;
  int wildcards_ = 0;  ///< The posted receives from any rank.
  uint64_t sends_ = 0;
};

}  // namespace roundel::runtime
