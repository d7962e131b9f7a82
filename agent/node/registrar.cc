#include "agent/node/registrar.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "agent/node/registrant.h"
#include "common/concat.h"
#include "common/ranks.h"
#include "control/log.h"
#include "control/protocol.h"

namespace roundel::agent {
namespace {

constexpr Duration kTimeBetweenReminders{2'000};
constexpr Duration kTimeToHearVerdict{3'000};
// Nodes that come or go together make one new roster.
constexpr Duration kTimeForOthers{100};

wire::Rejection objection(wire::Rejection::Kind kind, const std::string& reason) {
  wire::Rejection rejection;
  rejection.set_kind(kind);
  rejection.set_reason(reason);
  return rejection;
}

std::string node_count(const wire::Registration& node) {
  return node.least_nodes() == node.most_nodes() ? concat(node.most_nodes())
                                                 : concat(node.least_nodes(), ':', node.most_nodes());
}

/// Those that `other` lacks.
std::string settings_beyond(const wire::Registration& node, const wire::Registration& other) {
  std::string list;
  for (const std::string& setting : node.settings()) {
    if (std::ranges::count(other.settings(), setting) == 0) list += concat(list.empty() ? "" : " ", setting);
  }
  return list.empty() ? "no such flag" : list;
}

}  // namespace

Registrar::Registrar(EventLoop& loop, const NodeOptions& options, wire::Registration own, Callbacks callbacks)
    : loop_(loop),
      options_(options),
      rendezvous_(options.rendezvous.value()),
      callbacks_(std::move(callbacks)),
      next_review_(loop),
      next_reminder_(loop),
      last_call_(loop),
      deadline_(loop) {
  entries_.try_emplace(next_id_, loop);
  admit(next_id_++, std::move(own));
  next_reminder_.start(std::max(kTimeBetweenReminders, rendezvous_.quiet_time), [this] { remind(); });
  deadline_.start(rendezvous_.timeout, [this] {
    if (last_call_.pending()) return start();
    callbacks_.on_timeout(concat(describe_missing(), " did not come within ",
                                 whole_seconds(rendezvous_.timeout),
                                 " s; see what each says, or raise --start-timeout"));
  });
}

void Registrar::attach(std::unique_ptr<Stream> stream) {
  const uint64_t id = next_id_++;
  Entry& entry = entries_.try_emplace(id, loop_).first->second;
  entry.stream = std::move(stream);
  entry.stream->receive([this, id](const std::string& bytes) { hear(id, bytes); }, [this, id] { drop(id); });
  entry.silence.start(kRegistrationSilence, [this, id] { drop(id); });
}

void Registrar::hear(uint64_t id, const std::string& bytes) {
  Entry& entry = entries_.at(id);
  wire::Registration node;
  if (!node.ParseFromString(bytes)) return drop(id);
  if (entry.is_rejected || (entry.node && is_over_)) return;
  entry.silence.start(kRegistrationSilence, [this, id] { drop(id); });
  for (auto& [rival, is_outlived] : entry.rivals) is_outlived = true;
  wire::Admission answer;
  if (!entry.node) {
    if (const auto earlier = by_instance_.find(node.instance()); earlier != by_instance_.end())
      drop(earlier->second);
    if (const std::optional<wire::Rejection> rejection = find_objection(node)) {
      const std::string line = concat("refused ", node.name(), ": ", rejection->reason());
      if (is_admitting_ && std::exchange(last_objection_, line) != line) log(line, LogLevel::kWarning);
      entry.is_rejected = true;
      *answer.mutable_rejection() = *rejection;
      return entry.stream->send(answer.SerializeAsString());
    }
    if (node.host().empty()) node.set_host(entry.stream->peer());
    admit(id, std::move(node));
  }
  answer.set_name(entry.node.value().name());
  entry.stream->send(answer.SerializeAsString());
}

// What is only passing may be meant for the next job at this address, as in a loop over several trainings.
std::optional<wire::Rejection> Registrar::find_objection(const wire::Registration& node) {
  const wire::Registration& own = entries_.begin()->second.node.value();
  const auto passing = std::bind_front(objection, wire::Rejection::PASSING);
  const auto lasting =
      std::bind_front(objection, options_.is_pod ? wire::Rejection::PASSING : wire::Rejection::FINAL);
  if (node.protocol() != wire::AGENT_PROTOCOL_CURRENT) {
    return lasting(concat("the master has Roundel " ROUNDEL_VERSION ", which speaks protocol ",
                          int{wire::AGENT_PROTOCOL_CURRENT}, ", and this node ", node.version(),
                          ", which speaks ", node.protocol(), "; install one release on all"));
  }
  if (!is_admitting_) return passing("the master's job is ending");
  if (node.job() != own.job()) {
    return passing(
        concat("the master has the job '", own.job(), "' and not '", node.job(), "'; compare --rdzv-id"));
  }
  if (!options_.is_elastic && (has_started_ || by_name_.size() >= own.most_nodes()))
    return passing(concat("the master's job has all of its ", own.most_nodes(), " nodes"));
  if (node_count(node) != node_count(own)) {
    return lasting(concat("the master's job has ", node_count(own), " nodes, and not ", node_count(node),
                          "; give every node the same number"));
  }
  if (!std::ranges::equal(node.settings(), own.settings())) {
    return lasting(concat("the master has ", settings_beyond(own, node), ", and this node ",
                          settings_beyond(node, own), "; give every node the same"));
  }
  return find_rival(node);
}

// The node that has the rank may have vanished without a word.
std::optional<wire::Rejection> Registrar::find_rival(const wire::Registration& node) {
  const auto found = node.has_rank() ? by_rank_.find(node.rank()) : by_rank_.end();
  if (found == by_rank_.end()) return std::nullopt;
  Entry& holder = entries_.at(found->second);
  const bool is_alive = !holder.stream || holder.rivals[node.instance()];
  const std::string taken = concat("node rank ", node.rank(), " is that of ", holder.node.value().name());
  if (!is_alive || options_.is_pod) return objection(wire::Rejection::PASSING, taken);
  return objection(wire::Rejection::FINAL, taken + "; give each node its own --node-rank, or leave that out");
}

void Registrar::admit(uint64_t id, wire::Registration node) {
  const std::string wish = node.name();
  for (uint32_t number = 2; by_name_.contains(node.name()); ++number)
    node.set_name(concat(wish, '-', number));
  by_name_[node.name()] = by_instance_[node.instance()] = id;
  if (node.has_rank()) by_rank_[node.rank()] = id;
  finds_running_job_ = finds_running_job_ || node.has_job();
  if (has_started_ && by_name_.size() > rendezvous_.most_nodes) {
    log(concat(node.name(), " stands by, since the job has its ", rendezvous_.most_nodes, " nodes"),
        LogLevel::kWarning);
  }
  entries_.at(id).node = std::move(node);
  if (!next_review_.pending())
    next_review_.start(has_started_ ? kTimeForOthers : Duration(0), [this] { review(); });
}

void Registrar::drop(uint64_t id) {
  const std::optional<wire::Registration> node = std::move(entries_.at(id).node);
  entries_.erase(id);
  if (!node) return;
  by_name_.erase(node->name());
  by_instance_.erase(node->instance());
  if (node->has_rank()) by_rank_.erase(node->rank());
  if (!next_review_.pending()) next_review_.start(Duration(0), [this] { review(); });
}

void Registrar::review() {
  if (is_over_) return by_name_.size() == 1 && on_ended_ ? std::exchange(on_ended_, nullptr)() : void();
  if (has_started_) return options_.is_elastic ? callbacks_.on_roster() : void();
  if (by_name_.size() >= rendezvous_.most_nodes || has_every_rank()) return start();
  // Workers that train on without a launcher cannot wait for nodes that they may have lost long ago.
  if (by_name_.size() < rendezvous_.least_nodes && !finds_running_job_) return last_call_.cancel();
  if (last_call_.pending()) return;
  last_call_.start(rendezvous_.last_call, [this] {
    log(concat("starting with ", by_name_.size(), " of up to ", rendezvous_.most_nodes, " nodes"),
        LogLevel::kWarning);
    start();
  });
}

void Registrar::start() {
  has_started_ = true;
  for (Timer* timer : {&next_reminder_, &last_call_, &deadline_}) timer->cancel();
  callbacks_.on_roster();
}

void Registrar::remind() {
  next_reminder_.start(kTimeBetweenReminders, [this] { remind(); });
  const std::string reminder =
      last_call_.pending()
          ? concat(by_name_.size(), " of up to ", rendezvous_.most_nodes, " nodes are here; waiting at most ",
                   whole_seconds(rendezvous_.last_call), " s for more")
          : concat("waiting on port ", entries_.begin()->second.node.value().port(), " for ",
                   describe_missing());
  if (std::exchange(last_reminder_, reminder) != reminder) log(reminder, LogLevel::kWarning);
}

std::vector<int> Registrar::find_missing_ranks() const {
  std::set<int> present;
  for (const auto& [id, entry] : entries_) {
    if (entry.node) present.insert(entry.node->ranks().begin(), entry.node->ranks().end());
  }
  std::vector<int> missing;
  for (int rank = 0; std::cmp_less(rank, rendezvous_.most_nodes); ++rank) {
    if (!present.contains(rank)) missing.push_back(rank);
  }
  return missing;
}

std::string Registrar::describe_missing() const {
  if (!rendezvous_.ranks.empty()) return list_ranks(find_missing_ranks());
  constexpr size_t kMostNamed = 4;
  const size_t missing = rendezvous_.least_nodes - std::min<size_t>(rendezvous_.least_nodes, by_name_.size());
  std::string count = concat(missing, " of the ", rendezvous_.least_nodes, " nodes");
  if (by_rank_.size() != by_name_.size() || rendezvous_.least_nodes != rendezvous_.most_nodes) return count;
  std::string list;
  for (uint32_t rank = 0, named = 0; rank < rendezvous_.most_nodes && named < kMostNamed; ++rank) {
    if (by_rank_.contains(rank)) continue;
    list += concat(named++ == 0 ? "" : ", ",
                   rank < rendezvous_.names.size() ? rendezvous_.names[rank] : concat("node rank ", rank));
  }
  return concat(count, " (", list, missing > kMostNamed ? ", ..." : "", ')');
}

wire::Roster Registrar::roster() const {
  std::vector<const wire::Registration*> nodes;
  for (const auto& [id, entry] : entries_) {
    if (entry.node && nodes.size() < rendezvous_.most_nodes) nodes.push_back(&*entry.node);
  }
  // Without ranks the master is first, and gpu10 comes after gpu9.
  std::ranges::sort(nodes, {}, [master = nodes.front()](const wire::Registration* node) {
    return std::tuple(node->has_rank() ? node->rank() : UINT32_MAX, node != master, node->name().size(),
                      std::string_view(node->name()));
  });
  wire::Roster roster;
  for (const wire::Registration* node : nodes) *roster.add_nodes() = *node;
  roster.set_certificate(options_.key.certificate);
  roster.set_private_key(options_.key.private_key);
  return roster;
}

void Registrar::end(int status, const std::string& reason, Callback done) {
  stop_admitting();
  is_over_ = true;
  on_ended_ = std::move(done);
  next_reminder_.cancel();
  last_call_.cancel();
  wire::Admission answer;
  answer.mutable_verdict()->set_status(status);
  answer.mutable_verdict()->set_reason(reason);
  for (auto& [id, entry] : entries_) {
    if (entry.node && entry.stream) entry.stream->send(answer.SerializeAsString());
  }
  next_review_.start(Duration(0), [this] { review(); });
  deadline_.start(kTimeToHearVerdict, [this] { on_ended_ ? std::exchange(on_ended_, nullptr)() : void(); });
}

}  // namespace roundel::agent
