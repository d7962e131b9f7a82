#include "launcher/agents/connect/locality.h"

#include <netdb.h>

#include <algorithm>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

#include "control/interfaces.h"

namespace roundel::launcher {
namespace {

// An alias from the SSH configuration is in no DNS, and some resolvers take half a minute to say so.
constexpr std::chrono::seconds kPatience{2};
constexpr size_t kMaxThreads = 16;

/// Shared with threads that may outlive the caller, since a lookup cannot be cancelled.
struct Lookups {
  [[nodiscard]] bool is_ours(const std::string& name) const {
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* first = nullptr;
    if (::getaddrinfo(name.c_str(), nullptr, &hints, &first) != 0) return false;
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, ::freeaddrinfo);
    // The first is the one that ssh would dial. A later one may be that of a bridge which every host has.
    const std::string address = numeric_address(*first->ai_addr);
    return is_loopback(address) || own_addresses.contains(address);
  }

  void work() {
    std::unique_lock lock(mutex);
    while (!queued.empty()) {
      const auto [index, name] = std::move(queued.back());
      queued.pop_back();
      lock.unlock();
      const bool ours = is_ours(name);
      lock.lock();
      local[index] = ours;
      if (--unanswered == 0) answered.notify_one();
    }
  }

  std::set<std::string> own_addresses;
  std::mutex mutex;  ///< Guards all below.
  std::condition_variable answered;
  std::vector<std::pair<size_t, std::string>> queued;
  size_t unanswered = 0;
  std::vector<bool> local;
};

}  // namespace

std::vector<bool> find_local_hosts(const std::vector<Host>& hosts) {
  const auto lookups = std::make_shared<Lookups>();
  lookups->local.resize(hosts.size());
  for (size_t index = hosts.size(); index-- > 0;) {
    const Host& host = hosts[index];
    if (!host.user.empty() || host.port != 0) continue;
    lookups->local[index] = is_local(host.name);
    if (!lookups->local[index]) lookups->queued.emplace_back(index, host.name);
  }
  if (lookups->queued.empty()) return lookups->local;

  for (const InterfaceAddress& entry : interface_addresses()) lookups->own_addresses.insert(entry.address);
  std::unique_lock lock(lookups->mutex);
  lookups->unanswered = lookups->queued.size();
  for (size_t started = 0; started < std::min(kMaxThreads, lookups->unanswered); ++started) {
    std::thread([lookups] { lookups->work(); }).detach();
  }
  lookups->answered.wait_for(lock, kPatience, [&] { return lookups->unanswered == 0; });
  lookups->queued.clear();
  return lookups->local;
}

}  // namespace roundel::launcher
