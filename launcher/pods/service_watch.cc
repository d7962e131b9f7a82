#include "launcher/pods/service_watch.h"

#include <arpa/inet.h>
#include <resolv.h>

#include <array>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

namespace roundel::launcher {
namespace {

constexpr Duration kPause{500};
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

ServiceWatch::Pods look_up(const std::string& name) {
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
  ServiceWatch::Pods pods;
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

}  // namespace

struct ServiceWatch::Shared {
  std::function<void(const Pods&)> on_pods;
  std::mutex mutex;
  EventLoop* loop = nullptr;  ///< Null once the watch is gone. Written on its thread, under the mutex.
};

ServiceWatch::ServiceWatch(EventLoop& loop, const std::string& service,
                           std::function<void(const Pods&)> on_pods)
    : shared_(std::make_shared<Shared>()) {
  shared_->on_pods = std::move(on_pods);
  shared_->loop = &loop;
  std::thread([shared = shared_, name = "_roundel._tcp." + service] {
    for (;; std::this_thread::sleep_for(kPause)) {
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
