#include "launcher/status/report.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "launcher/text/refusal.h"
#include "launcher/text/table.h"

namespace roundel::launcher {
namespace {

using Json = nlohmann::ordered_json;

// Goes up when a field is removed or changes its meaning.
constexpr int kFormatVersion = 1;

double seconds_of(Duration duration) { return std::chrono::duration<double>(duration).count(); }

std::string span_text(Duration duration) {
  const int64_t seconds = duration.count() / 1000;
  if (seconds < 120) return concat(seconds, " s");
  return seconds < 7200 ? concat(seconds / 60, " min")
                        : concat(seconds / 3600, " h ", seconds / 60 % 60, " min");
}

std::string percent(double share) { return concat(std::lround(share * 100), '%'); }

std::string rate_text(double per_second) {
  if (per_second == 0) return "";
  const auto rounded = [](double value) {
    return value < 100 ? std::round(value * 10) / 10 : std::round(value);
  };
  return per_second >= 1 ? concat(", ", rounded(per_second), " steps/s")
                         : concat(", ", rounded(1 / per_second), " s/step");
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace

const JobReport::Worker* JobReport::slowest() const {
  // The share is sampled from a coarse clock, and ranks that do equal work differ by some points.
  constexpr double kLeastDifference = 0.15;
  const Worker* least = nullptr;
  std::vector<double> shares;
  for (const Worker& worker : workers) {
    if (worker.state == kNotAnswering) return &worker;
    if (!worker.waiting_share) continue;
    shares.push_back(*worker.waiting_share);
    if (least == nullptr || worker.waiting_share < least->waiting_share) least = &worker;
  }
  if (shares.empty()) return nullptr;
  std::ranges::sort(shares);
  // All ranks wait during a transfer, so a straggler also waits far less than the rest in proportion.
  const double typical = shares[shares.size() / 2];
  return typical - shares[0] >= kLeastDifference && shares[0] <= typical * 2 / 3 ? least : nullptr;
}

double JobReport::steps_per_second() const {
  return workers.empty() ? 0 : std::ranges::max(workers, {}, &Worker::steps_per_second).steps_per_second;
}

std::string JobReport::table() const {
  const size_t spares = std::ranges::count_if(workers, &Worker::is_spare);
  std::string text =
      concat(is_elastic ? "Elastic job " : "Job ", pid, " (", one_line(program),
             "): ", counted(workers.size() - spares, "worker"),
             spares == 0 ? "" : " and " + counted(spares, "spare"), ", running for ", span_text(age),
             generation == 0 ? "" : concat(", generation ", generation),
             commit == 0 ? "" : concat(", commit ", commit), rate_text(steps_per_second()), "\n\n");
  std::vector<Row> rows{{"RANK", "HOST", "SLOT", "PID", "STATE", "WAITING", "LAST OPERATION"}};
  for (const Worker& worker : workers) {
    std::string last = worker.last_operation.empty() ? "-" : one_line(worker.last_operation);
    if (worker.since_last >= std::chrono::seconds(2))
      last += concat(", ", span_text(worker.since_last), " ago");
    if (!worker.waits_for.empty()) last += "; now in " + one_line(worker.waits_for);
    rows.push_back({worker.rank ? concat(*worker.rank) : "-", worker.host, concat(worker.slot),
                    worker.process.pid == 0 ? "-" : concat(worker.process.pid), worker.state,
                    worker.waiting_share ? percent(*worker.waiting_share) : "-", last});
  }
  text += align(rows);
  if (const Worker* worker = slowest()) {
    text += concat("\nSlowest: rank ", worker->rank.value_or(0), " on ", worker->host, ", which ",
                   worker->waiting_share ? concat("waits ", percent(*worker->waiting_share), " of the time")
                                         : "does not answer",
                   '\n');
  }
  if (!events.empty()) text += "\nRecent events:\n";
  for (const auto& [time, what] : events) text += concat("  ", time_text(time), "  ", what, '\n');
  for (const Worker& worker : workers) {
    const std::string name =
        worker.rank ? concat("rank ", *worker.rank)
                    : concat(worker.is_spare ? "the spare" : "the newcomer", " in slot ", worker.slot);
    if (has_stacks)
      text += concat('\n', describe_stacks(concat(name, " on ", worker.host), worker.process), '\n');
  }
  return text;
}

std::string JobReport::json() const {
  const auto text_or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const Worker* laggard = slowest();
  Json json;
  json["version"] = kFormatVersion;
  json["job"] = pid;
  json["program"] = program;
  json["seconds"] = seconds_of(age);
  json["elastic"] = is_elastic;
  json["generation"] = generation;
  json["commit"] = commit;
  json["steps_per_second"] = steps_per_second() == 0 ? Json() : Json(steps_per_second());
  json["size"] = std::ranges::count_if(workers, [](const Worker& worker) { return worker.rank.has_value(); });
  json["slowest_rank"] = laggard == nullptr ? Json() : or_null(laggard->rank);
  json["workers"] = json["events"] = Json::array();
  for (const Worker& worker : workers) {
    Json& entry = json["workers"].emplace_back();
    entry["rank"] = or_null(worker.rank);
    entry["tag"] = worker.tag;
    entry["host"] = worker.host;
    entry["slot"] = worker.slot;
    entry["pid"] = worker.process.pid == 0 ? Json() : Json(worker.process.pid);
    if (has_stacks) entry["stacks"] = text_or_null(worker.process.stacks);
    entry["state"] = worker.state;
    entry["spare"] = worker.is_spare;
    entry["waiting_share"] = or_null(worker.waiting_share);
    entry["last_operation"] = text_or_null(worker.last_operation);
    entry["seconds_since_last"] =
        worker.last_operation.empty() ? Json() : Json(seconds_of(worker.since_last));
    entry["waits_for"] = text_or_null(worker.waits_for);
  }
  for (const auto& [time, what] : events)
    json["events"].push_back({{"time", time_text(time, true)}, {"text", what}});
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace roundel::launcher
