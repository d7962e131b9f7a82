#include "launcher/pod_gc/pod_gc.h"

#include <unistd.h>

#include <set>
#include <thread>
#include <utility>

#include <nlohmann/json.hpp>

#include "common/concat.h"
#include "control/descriptors.h"
#include "control/event_loop.h"
#include "control/log.h"
#include "launcher/pod_gc/api_client.h"

namespace roundel::launcher {
namespace {

using Json = nlohmann::json;

constexpr std::chrono::seconds kLookPause{5};
// A Job that is missing may be about to be made, or have ended and been removed before this pod began.
constexpr Duration kTimeForJobs{60'000};
// For a kubelet that is well to kill the pod and report that.
constexpr std::time_t kSecondsToReport = 10;

/// The pod's deletionTimestamp is the end of its grace period.
bool is_overdue(const Json& metadata, std::time_t now) {
  std::tm due{};
  return ::strptime(metadata.value("deletionTimestamp", "").c_str(), "%FT%T", &due) != nullptr &&
         now >= ::timegm(&due) + kSecondsToReport;
}

/// As `kubectl delete --force` does, but that leaves the Job's finalizer, and with it the pod.
void remove_pod(const ApiClient& api, const std::string& name, const std::string& uid) {
  const std::string path = "/api/v1/namespaces/{}/pods/" + name;
  const Json patch{
      {"metadata",
       {{"uid", uid}, {"$deleteFromPrimitiveList/finalizers", {"batch.kubernetes.io/job-tracking"}}}}};
  (void)api.call({"PATCH", path, patch.dump(), "Content-Type: application/strategic-merge-patch+json"});
  const Json options{{"gracePeriodSeconds", 0}, {"preconditions", {{"uid", uid}}}};
  (void)api.call({"DELETE", path, options.dump(), "Content-Type: application/json"});
}

class Collector {
 public:
  explicit Collector(const PodGc& task) : unfinished_(task.jobs.begin(), task.jobs.end()) {}

  /// Returns whether any Job is left. Throws.
  bool look() {
    for (const std::string& job : std::set(unfinished_)) {
      if (look_at(job)) continue;
      log(concat("the Job ", job, seen_.contains(job) ? " has ended" : " does not exist"));
      unfinished_.erase(job);
    }
    return !unfinished_.empty();
  }

 private:
  /// Returns whether it may yet have pods.
  bool look_at(const std::string& name) {
    const ApiClient::Answer answer = api_.call({"GET", "/apis/batch/v1/namespaces/{}/jobs/" + name});
    if (answer.status == 404) return !seen_.contains(name) && time_since(begun_) < kTimeForJobs;
    if (seen_.insert(name).second) log(concat("watching the pods of the Job ", name));
    const Json job = Json::parse(answer.body);
    // Kubernetes gives these conditions only to a Job that has no pod left.
    for (const Json& each : job.at("status").value("conditions", Json::array())) {
      if ((each.at("type") == "Complete" || each.at("type") == "Failed") && each.at("status") == "True")
        return false;
    }
    collect(job.at("metadata").at("uid"));
    return true;
  }

  void collect(const std::string& job_uid) {
    // From the server's cache, and the metadata alone.
    const ApiClient::Answer answer =
        api_.call({.method = "GET",
                   .path = "/api/v1/namespaces/{}/pods?resourceVersion=0&labelSelector=batch.kubernetes.io/"
                           "controller-uid=" +
                           job_uid,
                   .header = "Accept: application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"});
    const Json list = Json::parse(answer.body);
    for (const Json& pod : list.at("items")) {
      const Json& metadata = pod.at("metadata");
      if (!is_overdue(metadata, answer.date) || removed_.contains(metadata.at("uid"))) continue;
      remove_pod(api_, metadata.at("name"), metadata.at("uid"));
      removed_.insert(metadata.at("uid"));
      log(concat("removed the pod ", metadata.value("name", ""),
                 ", whose node has not reported its end within its grace period"));
    }
  }

  ApiClient api_;
  Time begun_ = steady_now();
  std::set<std::string> unfinished_;
  std::set<std::string> seen_;
  std::set<std::string> removed_;  ///< Another's finalizer may keep them listed.
};

}  // namespace

int run_pod_gc(const PodGc& task) {
  const Log lines(LogLevel::kInfo, true,
                  [](const std::string& line) { (void)write_all(STDERR_FILENO, line); });
  Collector collector(task);
  std::string trouble;
  for (bool has_jobs = collector.look(); has_jobs;) {
    std::this_thread::sleep_for(kLookPause);
    try {
      has_jobs = collector.look();
      if (!std::exchange(trouble, "").empty()) log("the API server answers again");
    } catch (const std::exception& error) {
      if (std::exchange(trouble, error.what()) != error.what()) log(trouble, LogLevel::kWarning);
    }
  }
  return 0;
}

}  // namespace roundel::launcher
