#include "agent/node/registrant.h"

#include <algorithm>
#include <utility>

#include "common/concat.h"
#include "control/log.h"
#include "control/protocol.h"

namespace roundel::agent {
namespace {

constexpr Duration kFirstRedialPause{50};
// Nodes that start together need no word about the moment between them.
constexpr Duration kQuietTime{1'500};

/// So that all nodes together dial, and ask DNS, about 50 times a second, up to 500 nodes.
Duration longest_pause(uint32_t nodes) {
  return std::clamp(Duration(20) * nodes, Duration(500), Duration(10'000));
}

}  // namespace

Registrant::Registrant(EventLoop& loop, const NodeRendezvous& rendezvous, const Key& key, Callbacks callbacks)
    : rendezvous_(rendezvous),
      key_(key),
      callbacks_(std::move(callbacks)),
      pause_(kFirstRedialPause),
      next_(loop),
      silence_(loop),
      client_(loop) {
  next_.start(Duration(0), [this] { dial(); });
}

const std::string& Registrant::address() const {
  return rendezvous_.master.at(attempts_ % rendezvous_.master.size());
}

std::string Registrant::awaited() const {
  std::string places;
  for (const auto& [place, why] : hindrances_)
    places += concat(places.empty() ? "" : " or ", place, " (", why, ')');
  return "the master at " + (places.empty() ? address() + " (it does not answer)" : places);
}

void Registrant::dial() {
  stream_ = std::move(client_.dial(address(), key_, {kRegisterMethod}).front());
  stream_->receive([this](const std::string& bytes) { hear(bytes); }, [this] { lose(); });
  silence_.start(kRegistrationSilence, [this] { try_again("it does not answer"); });
  repeat();
}

void Registrant::repeat() {
  stream_->send(callbacks_.describe().SerializeAsString());
  next_.start(kRegistrationInterval, [this] { repeat(); });
}

void Registrant::hear(const std::string& bytes) {
  wire::Admission answer;
  if (!answer.ParseFromString(bytes)) return try_again("its answer cannot be read");
  if (answer.has_verdict())
    return end(static_cast<int>(answer.verdict().status()), answer.verdict().reason());
  if (answer.has_rejection()) {
    const std::string& reason = answer.rejection().reason();
    if (answer.rejection().kind() == wire::Rejection::PASSING) return try_again(reason);
    return end(kUsageStatus, concat("the master at ", address(), " refuses this node: ", reason));
  }
  if (!std::exchange(is_admitted_, true)) {
    log("registered with the master at " + address(), told_.empty() ? LogLevel::kInfo : LogLevel::kWarning);
    told_.clear();
    hindrances_.clear();
    pause_ = kFirstRedialPause;
  }
  silence_.start(kRegistrationSilence, [this] { try_again("it does not answer"); });
  callbacks_.on_admitted(answer.name());
}

void Registrant::lose() {
  if (is_admitted_) return try_again("the connection was closed");
  const DialTrouble trouble = explain_dial(stream_->ending());
  // What answers at one of several addresses may be anything, and a pod's name may still lead to an old pod.
  if (trouble.may_pass || rendezvous_.master.size() > 1 || rendezvous_.key_advice.empty())
    return try_again(trouble.text);
  end(kOwnFailureStatus,
      trouble.has_other_key
          ? concat("the master at ", address(), " has another key; ", rendezvous_.key_advice)
          : concat("something other than a master listens at ", address(),
                   "; end that, or give every node another port"));
}

void Registrant::try_again(std::string hindrance) {
  stop();
  if (std::exchange(is_admitted_, false) && !callbacks_.on_lost()) return;
  hindrances_[address()] = std::move(hindrance);
  if (time_since(begun_) > std::max(kQuietTime, rendezvous_.quiet_time) && told_.insert(awaited()).second)
    log("waiting for " + awaited(), LogLevel::kWarning);
  next_.start(pause_, [this] { dial(); });
  if (++attempts_ % rendezvous_.master.size() == 0)
    pause_ = std::min(2 * pause_, longest_pause(rendezvous_.most_nodes));
}

void Registrant::stop() {
  stream_.reset();
  next_.cancel();
  silence_.cancel();
}

void Registrant::end(int status, const std::string& reason) {
  stop();
  callbacks_.on_over(status, reason);
}

}  // namespace roundel::agent
