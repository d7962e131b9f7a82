#pragma once

#include <map>
#include <set>

#include "launcher/elastic/discovery.h"
#include "launcher/fleet.h"
#include "launcher/membership/events.h"
#include "launcher/orders.h"
#include "launcher/pods/service_watch.h"

namespace roundel::wire {
class Inventory;
class Probed;
}  // namespace roundel::wire

namespace roundel::launcher {

/// Brings the hosts of a job that is not static to the point where they are ready, each in its own time. It
/// finds them, has their GPUs counted, and has each exchange probes with a host that is ready already. Use it
/// on the loop's thread.
class Recruiter {
 public:
  /// The job's. The lists grow here, and a host keeps its index for good.
  struct Records {
    Options& options;
    std::vector<Route>& routes;
    AddressBook& addresses;
    Orders& orders;
    Fleet& fleet;
  };

  Recruiter(EventLoop& loop, Records records, std::function<void(const Event&)> feed);

  void heard(uint32_t host);
  void connected(uint32_t host);
  void counted(uint32_t host, const wire::Inventory& inventory);
  void prepared(uint32_t host);
  void probed(uint32_t host, const wire::Probed& probed);
  /// For a host whose workers are taken over.
  void adopt(uint32_t host) { ready_.insert(host); }
  /// For a host that is lost or released.
  void forget(uint32_t host);

 private:
  struct Introduction {
    uint32_t sponsor;
    int answers_left = 2;
  };

  void list_pods(ServiceWatch::Pods pods);
  void list(const std::vector<Host>& hosts, const ServiceWatch::Pods& incarnations = {});
  void add(const std::vector<Host>& fresh);
  void introduce(uint32_t host);
  void admit(uint32_t host);

  Records job_;
  std::function<void(const Event&)> feed_;
  std::map<std::string, uint32_t> indices_;  ///< By name.
  std::set<std::string> ignored_;
  std::map<uint32_t, Introduction> introductions_;
  std::vector<uint32_t> orphans_;  ///< Their sponsor is gone.
  Timer adoption_;
  std::set<uint32_t> ready_;
  std::optional<uint32_t> last_heard_;  ///< Of those that are ready, and so the likeliest to be alive.
  std::optional<Discovery> discovery_;
  std::optional<ServiceWatch> service_;
  Timer no_pods_;
};

}  // namespace roundel::launcher
