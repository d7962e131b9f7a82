#include "launcher/discovery/cluster_dns.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <resolv.h>

#include <algorithm>
#include <array>
#include <set>
#include <sstream>
#include <vector>

#include "common/concat.h"
#include "control/descriptors.h"
#include "control/split.h"

namespace roundel::launcher {
namespace {

// An SRV record's priority, weight and port come before its target.
constexpr int kBytesBeforeTarget = 6;
// Kubernetes cuts an Endpoints object there, and kube-dns and CoreDNS before 1.8.1 read those.
constexpr size_t kMostEndpoints = 1'000;

std::string first_label(std::string_view name) { return std::string(name.substr(0, name.find('.'))); }

/// "NAMESPACE.svc.cluster.local.", which the kubelet makes a pod's first search domain. Otherwise empty.
std::string namespace_domain() {
  std::string domain;
  for (const std::string& line : split(read_file("/etc/resolv.conf"), '\n')) {
    std::string keyword;
    std::istringstream words(line);
    if (words >> keyword && keyword == "search") words >> domain;
  }
  if (!domain.starts_with(first_label(domain) + ".svc.")) return {};
  return domain.ends_with('.') ? domain : domain + '.';
}

template <class Visit>
void for_each_record(ns_msg& message, ns_sect section, Visit visit) {
  for (int index = 0; index < ns_msg_count(message, section); ++index) {
    ns_rr record{};
    if (::ns_parserr(&message, section, index, &record) == 0) visit(record);
  }
}

std::string explain_failed_lookup(const std::string& service, const std::string& name, int error) {
  if (error == HOST_NOT_FOUND || error == NO_DATA) {
    return concat(
        "waiting for pods of the Service ", service, ", since DNS has no ", name,
        ". `kubectl get pods` shows whether they are pending, or have ended as OOMKilled. The Service "
        "must be headless, publish addresses that are not ready, and have a port named roundel");
  }
  return concat(
      "DNS does not answer for ", name,
      ", so no pod can join; check the cluster's DNS, and that this pod may reach port 53 by both UDP "
      "and TCP");
}

}  // namespace

std::string absolute_name(const std::string& name) {
  const std::string domain = namespace_domain();
  if (domain.empty()) return name;
  if (name.find('.') == std::string::npos) return concat(name, '.', domain);
  return name.ends_with(".svc") ? name + domain.substr(domain.find('.') + sizeof "svc") : name;
}

ServiceRecords look_up_service(const std::string& service) {
  const std::string name = "_roundel._tcp." + absolute_name(service);
  std::vector<unsigned char> answer(NS_MAXMSG);
  const int size = ::res_search(name.c_str(), ns_c_in, ns_t_srv, answer.data(), NS_MAXMSG);
  ns_msg message{};
  if (size < 0 || ::ns_initparse(answer.data(), std::min(size, NS_MAXMSG), &message) != 0)
    return {.trouble = explain_failed_lookup(service, name, size < 0 ? h_errno : NO_RECOVERY)};

  std::map<std::string, std::set<std::string>> addresses;
  for_each_record(message, ns_s_ar, [&](const ns_rr& record) {
    const bool is_v4 = record.type == ns_t_a && record.rdlength == NS_INADDRSZ;
    if (!is_v4 && !(record.type == ns_t_aaaa && record.rdlength == NS_IN6ADDRSZ)) return;
    std::array<char, INET6_ADDRSTRLEN> text{};
    ::inet_ntop(is_v4 ? AF_INET : AF_INET6, record.rdata, text.data(), text.size());
    addresses[first_label(record.name)].insert(text.data());
  });
  // A server drops the addresses first, so an answer that has one has all of the names.
  const bool lacks_names = ::ns_msg_getflag(message, ns_f_tc) != 0 && addresses.empty();
  ServiceRecords records;
  for_each_record(message, ns_s_an, [&](const ns_rr& record) {
    std::array<char, NS_MAXDNAME> target{};
    if (record.type != ns_t_srv || record.rdlength <= kBytesBeforeTarget ||
        ::dn_expand(ns_msg_base(message), ns_msg_end(message), record.rdata + kBytesBeforeTarget,
                    target.data(), target.size()) < 0) {
      return;
    }
    const std::string pod = first_label(target.data());
    records.pods[pod] = addresses[pod];
  });
  if (lacks_names) {
    records.trouble =
        concat("the Service ", service, " has more pods than fit in an answer of DNS, so some may ",
               "never join; use fewer and larger pods, or shorter names for the job and its namespace");
  } else if (records.pods.size() == kMostEndpoints) {
    records.trouble =
        concat("DNS lists exactly ", kMostEndpoints, " pods of the Service ", service,
               ", which is the limit of one that reads Endpoints; any further pods cannot join");
  } else if (records.pods.empty()) {
    records.trouble = explain_failed_lookup(service, name, NO_DATA);
  }
  return records;
}

}  // namespace roundel::launcher
