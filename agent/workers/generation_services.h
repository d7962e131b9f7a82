#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "agent/net/links.h"
#include "agent/workers/segments.h"
#include "control/protocol.h"
#include "proto/agent.pb.h"

namespace roundel::agent {

using ToLauncher = std::function<void(const wire::FromAgent&)>;

[[nodiscard]] Contact contact_from(const wire::Contact& message);

/// What this host's members may ask for during one generation: shared memory, links and IDs.
/// Two runs of ranks on this host are as two hosts: they share no memory, and talk through links.
/// Use it on the loop's thread.
class GenerationServices {
 public:
  using ToWorker = std::function<void(uint32_t slot, wire::ToWorker& message, Fd descriptor)>;

  /// `links` is null in a job of one host.
  GenerationServices(Generation generation, const wire::Formation& formation, Links* links,
                     ToWorker to_worker, ToLauncher to_launcher);

  /// Throws Failure for a bad request that has no answer in which to say so.
  void serve(uint32_t slot, uint32_t rank, const wire::FromWorker& request);

  /// The launcher's answer to a fetch.
  void learn(const wire::Id& id);

  /// A rank of this host takes no further part.
  void abandon(uint32_t rank);

 private:
  void grant(uint32_t slot, uint64_t request, Fd descriptor, const std::string& error);
  void link(uint32_t slot, uint32_t rank, const wire::LinkRequest& request);
  void publish(const wire::Id& id);
  void fetch(uint32_t slot, const std::string& key);
  void send_id(uint32_t slot, const std::string& key);

  Generation generation_;
  Links* links_;
  ToWorker to_worker_;
  ToLauncher to_launcher_;
  std::map<uint32_t, Contact> hosts_;       ///< Of each run of ranks, by the rank after its last.
  std::map<uint32_t, Segments> segments_;   ///< Likewise.
  std::map<std::string, std::string> ids_;  ///< Only as the launcher gave them: it picks the first.
  std::map<std::string, std::vector<uint32_t>> id_waiters_;  ///< Slots, by key.
};

}  // namespace roundel::agent
