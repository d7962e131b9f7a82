#include "launcher/discovery/service_watch.h"

#include <arpa/inet.h>
#include <resolv.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "control/log.h"

namespace roundel::launcher {
namespace {

/// By host name: its addresses, as far as the answer gave them.
using Pods = std::map<std::string, std::string>;

constexpr Duration kLookupPause{500};
constexpr Duration kTimeForNames{2'000};
// An SRV record's priority, weight and port come before its target.
constexpr int kBytesBeforeTarget = 6;

std::string first_label(std::string_view name) { return std::string(name.substr(0, name.find('.'))); }

template <class Visit>
void for_each_record(ns_msg& message, ns_sect section, Visit visit) {
  for (int index = 0; index < ns_msg_count(message, section); ++index) {
    ns_rr record{};
    if (::ns_parserr(&message, section, index, &record) == 0) visit(record);
  }
}

Pods look_up(const std::string& name) {
  std::vector<unsigned char> answer(NS_MAXMSG);
  const int size = ::res_search(name.c_str(), ns_c_in, ns_t_srv, answer.data(), NS_MAXMSG);
  ns_msg message{};
  if (size < 0 || ::ns_initparse(answer.data(), std::min(size, NS_MAXMSG), &message) != 0) return {};

  std::map<std::string, std::set<std::string>> addresses;
  for_each_record(message, ns_s_ar, [&](const ns_rr& record) {
    const bool is_v4 = record.type == ns_t_a && record.rdlength == NS_INADDRSZ;
    if (!is_v4 && !(record.type == ns_t_aaaa && record.rdlength == NS_IN6ADDRSZ)) return;
    std::array<char, INET6_ADDRSTRLEN> text{};
    ::inet_ntop(is_v4 ? AF_INET : AF_INET6, record.rdata, text.data(), text.size());
    addresses[first_label(record.name)].insert(text.data());
  });
  Pods pods;
  for_each_record(message, ns_s_an, [&](const ns_rr& record) {
    std::array<char, NS_MAXDNAME> target{};
    if (record.type != ns_t_srv || record.rdlength <= kBytesBeforeTarget ||
        ::dn_expand(ns_msg_base(message), ns_msg_end(message), record.rdata + kBytesBeforeTarget,
                    target.data(), target.size()) < 0) {
      return;
    }
    const std::string pod = first_label(target.data());
    std::string& all = pods[pod] = "";
    for (const std::string& address : addresses[pod]) all += address + ' ';
  });
  return pods;
}

std::vector<Host> hosts_of(const Pods& pods, uint32_t slots) {
  std::vector<Host> hosts;
  for (const auto& [name, addresses] : pods) {
    hosts.push_back({.name = name,
                     .slots = std::max(slots, 1U),
                     .gpu_slots = slots == 0 ? kMaxSlots : 0,
                     .incarnation = addresses});
  }
  // So that train-10 comes after train-9.
  std::ranges::stable_sort(hosts, {}, [](const Host& host) { return host.name.size(); });
  return hosts;
}

}  // namespace

struct ServiceWatch::Shared {
  std::function<void(Pods)> on_pods;
  std::mutex mutex;
  EventLoop* loop = nullptr;  ///< Null once the watch is gone. Written on its thread, under the mutex.
};

ServiceWatch::ServiceWatch(EventLoop& loop, const std::string& service, uint32_t slots, Callbacks callbacks)
    : shared_(std::make_shared<Shared>()), no_pods_(loop) {
  no_pods_.start(kTimeForNames, [service] {
    log(concat(
            "waiting for pods of the Service ", service,
            ", which must be headless, publish addresses that are not ready, and have a port named roundel"),
        LogLevel::kWarning);
  });
  shared_->on_pods = [this, slots, callbacks = std::move(callbacks)](Pods pods) {
    if (pods.empty()) return;
    no_pods_.cancel();
    for (const std::string& name : callbacks.connected()) pods.try_emplace(name);
    callbacks.on_hosts(hosts_of(pods, slots));
  };
  shared_->loop = &loop;
  std::thread([shared = shared_, name = "_roundel._tcp." + service] {
    for (;; std::this_thread::sleep_for(kLookupPause)) {
      Pods pods = look_up(name);
      const std::lock_guard lock(shared->mutex);
      if (shared->loop == nullptr) return;
      shared->loop->post([shared, pods = std::move(pods)] {
        if (shared->loop != nullptr) shared->on_pods(pods);
      });
    }
  }).detach();
}

ServiceWatch::~ServiceWatch() {
  const std::lock_guard lock(shared_->mutex);
  shared_->loop = nullptr;
}

}  // namespace roundel::launcher
