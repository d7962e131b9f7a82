#include "launcher/discovery/pod_identity.h"

#include <netdb.h>
#include <unistd.h>

#include <array>

#include <yaml-cpp/yaml.h>

#include "launcher/hosts/host_list.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

using Clues = PodIdentity::Clues;

/// The first of the variables that is set.
std::optional<uint32_t> number_of(const Clues& clues, std::initializer_list<const char*> names,
                                  uint32_t least) {
  for (const char* name : names) {
    if (const std::string value = clues.variable(name); !value.empty())
      return parse_whole(name, value, least, kMaxHosts);
  }
  return std::nullopt;
}

std::string after_dot(const std::string& name) {
  const size_t dot = name.find('.');
  return dot == std::string::npos ? "" : name.substr(dot + 1);
}

void add_numbered(std::vector<std::string>& names, const std::string& stem, uint32_t count) {
  for (uint32_t index = 0; index < count; ++index) names.push_back(concat(stem, index));
}

// Each pod has a Service of its own. JSON is YAML too.
PodIdentity in_tf_job(const std::string& config) try {
  const YAML::Node root = YAML::Load(config);
  const auto own_type = root["task"]["type"].as<std::string>();
  std::optional<uint32_t> index;
  PodIdentity here;
  for (const char* type : {"chief", "master", "worker"}) {
    const YAML::Node addresses = root["cluster"][type];
    if (!addresses) continue;
    if (type == own_type) index = here.peers.size() + root["task"]["index"].as<uint32_t>();
    for (const auto& address : addresses.as<std::vector<std::string>>())
      here.peers.push_back(address.substr(0, address.rfind(':')));
  }
  if (!index)
    refuse("TF_CONFIG makes this pod a ", in_quotes(own_type),
           "; run `roundel pod` in the chief and workers only");
  here.index = *index;
  return here;
} catch (const YAML::Exception& error) {
  refuse("TF_CONFIG is not as a TFJob sets it: ", error.msg);
}

// Each pod has a Service of its own: JOB-master-0, JOB-worker-0 and so on.
std::optional<PodIdentity> in_pytorch_job(const Clues& clues, const std::string& name,
                                          std::optional<uint32_t> pods) {
  const bool is_master = name.ends_with("-master-0");
  const size_t role = name.rfind(is_master ? "-master-" : "-worker-");
  if (!pods) pods = number_of(clues, {"PET_NNODES", "WORLD_SIZE"}, 1);
  const std::optional<uint32_t> index = number_of(clues, {"PET_NODE_RANK", "RANK"}, 0);
  if (role == std::string::npos || !pods || !index) return std::nullopt;
  PodIdentity here{.index = *index, .peers = {name.substr(0, role) + "-master-0"}};
  add_numbered(here.peers, name.substr(0, role) + "-worker-", *pods - 1);
  return here;
}

// A TrainJob is one too.
PodIdentity in_indexed_job(const Clues& clues, const std::string& name, uint32_t index,
                           std::optional<uint32_t> pods, const std::string& service) {
  PodIdentity here{.name = name, .index = index, .service = service};
  if (const std::string domain = after_dot(clues.full_name); service.empty())
    here.service = domain.substr(0, domain.find('.'));
  if (here.service.empty()) {
    refuse(
        "this pod has no subdomain, so its peers have no names; give the pod's spec `subdomain: NAME`, and "
        "make a "
        "headless Service of that name which selects the job's pods");
  }
  const std::string suffix = concat('-', index);
  if (!name.ends_with(suffix)) {
    refuse("this pod's host name is ", in_quotes(name), ", which does not end with its index, ", index,
           "; remove `hostname` from the pod's spec, or with `hostNetwork` set ROUNDEL_POD_NAME to JOB-",
           index);
  }
  if (!pods) pods = number_of(clues, {"PET_NNODES"}, 1);
  add_numbered(here.peers, name.substr(0, name.size() - suffix.size() + 1), pods.value_or(0));
  return here;
}

}  // namespace

PodIdentity PodIdentity::of(const Clues& clues, std::optional<uint32_t> pods, const std::string& service) {
  // With hostNetwork, the host name is the machine's.
  std::string name = clues.variable("ROUNDEL_POD_NAME");
  if (name.empty()) name = clues.host_name.substr(0, clues.host_name.find('.'));
  std::optional<PodIdentity> here;
  if (const std::optional<uint32_t> index = number_of(clues, {"JOB_COMPLETION_INDEX"}, 0)) {
    here = in_indexed_job(clues, name, *index, pods, service);
  } else if (const std::string config = clues.variable("TF_CONFIG"); !config.empty()) {
    here = in_tf_job(config);
  } else {
    here = in_pytorch_job(clues, name, pods);
  }
  if (!here) {
    refuse(
        "this is no pod of an Indexed Job or of a Kubeflow job: JOB_COMPLETION_INDEX and Kubeflow's "
        "variables are "
        "missing; give the Job `completionMode: Indexed`, or use `roundel run` outside Kubernetes");
  }
  if (const std::string slots = clues.variable("PET_NPROC_PER_NODE"); is_digits(slots))
    here->slots = parse_whole("PET_NPROC_PER_NODE", slots, 1, kMaxSlots);
  if (here->peers.empty()) return *here;
  if (here->index >= here->peers.size()) {
    refuse("this pod's index is ", here->index, ", but the job is said to have ", here->peers.size(),
           " pods; make that number the Job's `completions`");
  }
  here->name = here->peers[here->index];
  return *here;
}

Clues PodIdentity::own_clues() {
  std::array<char, kMaxNameBytes + 1> name{};
  ::gethostname(name.data(), kMaxNameBytes);
  Clues clues{name.data(), name.data(), variable};
  const addrinfo wishes{.ai_flags = AI_CANONNAME};
  addrinfo* found = nullptr;
  if (!variable("JOB_COMPLETION_INDEX").empty() &&
      ::getaddrinfo(name.data(), nullptr, &wishes, &found) == 0) {
    clues.full_name = found->ai_canonname;
    ::freeaddrinfo(found);
  }
  return clues;
}

}  // namespace roundel::launcher
