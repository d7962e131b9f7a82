#pragma once

#include <map>
#include <set>

#include "launcher/agents/fleet.h"
#include "launcher/hosts/gpu_slot_count.h"
#include "launcher/hosts/shared_machines.h"

namespace roundel::launcher {

/// Takes each host from "connected" to event::HostReady, in three steps. Use it on the loop's thread.
///
/// 1. Count: if its slots depend on its GPUs, it gets a Setup that asks only for its Inventory.
/// 2. Set up: it gets the job's Setup, checks that it can run the command, and answers Prepared. If it
///    shares its machine with another host, both list their GPUs, and it is refused if they would use the
///    same.
/// 3. Probe: if the job spans machines, peers find out at which of its addresses they reach it.
///
/// A static job needs all of its hosts. Step 2 waits until all GPUs are counted, and step 3 until all hosts
/// are prepared; each then probes its AddressBook::probe_targets(). In other jobs no host waits for another:
/// it exchanges probes with one that is ready, its sponsor.
class BringUp {
 public:
  using Feed = std::function<void(const Event&)>;

  /// Only a static job has a `slot_count`. Keeps the references.
  BringUp(EventLoop& loop, HostTable& hosts, const Commands& commands, Fleet& fleet,
          std::optional<GpuSlotCount> slot_count, Feed feed)
      : hosts_(hosts),
        commands_(commands),
        fleet_(fleet),
        slot_count_(std::move(slot_count)),
        feed_(std::move(feed)),
        machines_(!hosts.options().runs_on_nodes(),
                  hosts.options().daemons && hosts.options().daemons->are_pods),
        retry_(loop) {}

  void connected(uint32_t host);
  /// Pass it every message. It acts on Inventory, Prepared, GpusListed and Probed.
  void hear(uint32_t host, const wire::FromAgent& message);
  /// In place of the steps, for a host that an earlier launcher has brought up and reached at `address`.
  void adopt(uint32_t host, const wire::Prepared& prepared, const std::string& address);
  /// For a host that is lost or released.
  void forget(uint32_t host);
  /// If no peer has probed the host, its new workers get a guess for NCCL's interface. Later probes check
  /// that.
  void note_start(uint32_t host);

  [[nodiscard]] bool is_prepared(uint32_t host) const { return prepared_.contains(host); }

 private:
  struct Probes {
    std::optional<uint32_t> sponsor;
    int answers_left = 1;
  };

  [[nodiscard]] bool is_static() const { return slot_count_.has_value(); }
  void counted(uint32_t host, const wire::Inventory& inventory);
  void set_up(uint32_t host);
  [[nodiscard]] SharedMachines::Entry machine_entry(uint32_t host) const;
  void follow_rulings();
  void probe(uint32_t host);
  void probed(uint32_t prober, const wire::Probed& probed);
  void check_guessed_interface(uint32_t prober, const wire::Contact& target);
  void admit(uint32_t host);

  HostTable& hosts_;
  const Commands& commands_;
  Fleet& fleet_;
  std::optional<GpuSlotCount> slot_count_;
  Feed feed_;
  std::vector<uint32_t> awaiting_setup_;
  std::set<uint32_t> prepared_;
  SharedMachines machines_;
  std::set<uint32_t> accepted_;  ///< Past step 2.
  std::map<uint32_t, Probes> probing_;
  std::set<uint32_t> ready_;
  std::optional<uint32_t> last_heard_;  ///< Of those that are ready, and so the likeliest to be alive.
  std::vector<uint32_t> orphans_;       ///< Their sponsor is gone.
  Timer retry_;
  std::map<uint32_t, std::string> guessed_interfaces_;
};

}  // namespace roundel::launcher
