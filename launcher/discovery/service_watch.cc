#include "launcher/discovery/service_watch.h"

#include <algorithm>
#include <mutex>
#include <thread>
#include <utility>

#include "common/concat.h"
#include "control/log.h"
#include "launcher/discovery/cluster_dns.h"

namespace roundel::launcher {
namespace {

constexpr Duration kLookupPause{500};
// Pods that start with the launcher need no word about the moment before they are listed.
constexpr Duration kTimeForNames{2'000};

std::vector<Host> hosts_of(const ServiceRecords& records, const std::string& domain, uint32_t slots) {
  std::vector<Host> hosts;
  for (const auto& [name, addresses] : records.pods) {
    std::string all;
    for (const std::string& address : addresses) all += address + ' ';
    hosts.push_back({.name = name,
                     .slots = std::max(slots, 1U),
                     .gpu_slots = slots == 0 ? kMaxSlots : 0,
                     .incarnation = all,
                     // So that dialling it asks nothing more of DNS.
                     .address = addresses.size() == 1 ? *addresses.begin() : concat(name, '.', domain)});
  }
  // So that train-10 comes after train-9.
  std::ranges::stable_sort(hosts, {}, [](const Host& host) { return host.name.size(); });
  return hosts;
}

}  // namespace

struct ServiceWatch::Shared {
  std::function<void(ServiceRecords)> on_records;
  std::mutex mutex;
  EventLoop* loop = nullptr;  ///< Null once the watch is gone. Written on its thread, under the mutex.
};

ServiceWatch::ServiceWatch(EventLoop& loop, const std::string& service, uint32_t slots, Callbacks callbacks)
    : shared_(std::make_shared<Shared>()), service_(service) {
  shared_->on_records = [this, slots, domain = absolute_name(service),
                         callbacks = std::move(callbacks)](ServiceRecords records) {
    report(records.trouble);
    if (records.pods.empty()) return;
    for (const std::string& name : callbacks.connected()) records.pods.try_emplace(name);
    callbacks.on_hosts(hosts_of(records, domain, slots));
  };
  shared_->loop = &loop;
  std::thread([shared = shared_, service] {
    for (;; std::this_thread::sleep_for(kLookupPause)) {
      ServiceRecords records = look_up_service(service);
      const std::lock_guard lock(shared->mutex);
      if (shared->loop == nullptr) return;
      shared->loop->post([shared, records = std::move(records)] {
        if (shared->loop != nullptr) shared->on_records(records);
      });
    }
  }).detach();
}

ServiceWatch::~ServiceWatch() {
  const std::lock_guard lock(shared_->mutex);
  shared_->loop = nullptr;
}

void ServiceWatch::report(const std::string& trouble) {
  if (trouble.empty()) {
    last_well_ = steady_now();
    if (!std::exchange(told_, {}).empty())
      log(concat("DNS now lists the pods of the Service ", service_), LogLevel::kWarning);
  } else if (time_since(last_well_) >= kTimeForNames && told_.insert(trouble).second) {
    log(trouble, LogLevel::kWarning);
  }
}

}  // namespace roundel::launcher
