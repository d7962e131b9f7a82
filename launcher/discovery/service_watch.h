#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>

#include "control/event_loop.h"
#include "launcher/hosts/host_list.h"

namespace roundel::launcher {

/// Follows the pods of a headless Service, through the SRV records of its port named "roundel". That needs no
/// access to Kubernetes' API. Use it on the loop's thread; the lookups, which may block, have one of their
/// own.
class ServiceWatch {
 public:
  struct Callbacks {
    std::function<void(const std::vector<Host>&)> on_hosts;  ///< After each lookup that has found a pod.
    /// The pods that the launcher is connected to. They stay listed, since DNS may be down or behind.
    std::function<std::vector<std::string>()> connected;
  };

  /// With 0 `slots`, a pod gets one per GPU. Its addresses are its Host::incarnation.
  ServiceWatch(EventLoop& loop, const std::string& service, uint32_t slots, Callbacks callbacks);
  ServiceWatch(const ServiceWatch&) = delete;
  ServiceWatch& operator=(const ServiceWatch&) = delete;
  /// Does not wait for a lookup.
  ~ServiceWatch();

 private:
  struct Shared;

  /// Logs each trouble once, and the end of all.
  void report(const std::string& trouble);

  std::shared_ptr<Shared> shared_;
  std::string service_;
  Time last_well_ = steady_now();
  std::set<std::string> told_;
};

}  // namespace roundel::launcher
