#include "launcher/agents/connect/daemon_link.h"

#include <algorithm>
#include <utility>

#include "common/concat.h"
#include "control/protocol.h"
#include "proto/agent.pb.h"

namespace roundel::launcher {
namespace {

constexpr Duration kFirstPause{50};
constexpr Duration kLongestPause{500};
// Each attempt asks the cluster's DNS.
constexpr Duration kLongestPauseForPod{3'000};
// After that the name is looked up again, since it may have led to a pod that is no more.
constexpr Duration kAttemptTime{10'000};
// For the agent to say that the slots are free. It frees them with or without us.
constexpr Duration kFarewellTime{2'000};

}  // namespace

DaemonLink::DaemonLink(EventLoop& loop, RpcClient& client, std::function<Route()> route,
                       std::chrono::seconds timeout, std::function<std::string()> claim, Callbacks callbacks)
    : AgentLink(route().host, std::move(callbacks)),
      client_(client),
      route_(std::move(route)),
      daemons_(*route_().daemons),
      claim_(std::move(claim)),
      pause_(kFirstPause),
      deadline_(loop),
      next_attempt_(loop) {
  next_attempt_.start(Duration(0), [this] { attempt(); });
  deadline_.start(timeout, [this, timeout] {
    fail(concat("no agent answered at ", address_, " within ", timeout.count(), " s: ", hindrance_,
                daemons_.are_nodes && !daemons_.are_pods
                    ? "; let the master reach that port, which --agent-port or --port-range chooses"
                    : "; check that it is running, or raise --start-timeout"));
  });
}

void DaemonLink::attempt() {
  address_ = route_().address;
  take(client_.dial(address_, daemons_.key, {kControlMethod, kOutputMethod}));
  control_->send(claim_());
  next_attempt_.start(kAttemptTime, [this] { try_again("it does not answer"); });
}

void DaemonLink::try_again(std::string hindrance) {
  hindrance_ = std::move(hindrance);
  drop_streams();
  const Duration longest = daemons_.are_pods ? kLongestPauseForPod : kLongestPause;
  next_attempt_.start(std::exchange(pause_, std::min(2 * pause_, longest)), [this] { attempt(); });
}

void DaemonLink::fail(const std::string& reason) {
  deadline_.cancel();
  next_attempt_.cancel();
  drop_streams();
  callbacks_.on_lost(reason);
}

void DaemonLink::hear(const wire::FromAgent& message) {
  if (is_closing_) return;
  const wire::Rejection& rejection = message.rejection();
  const bool is_about_job =
      rejection.kind() == wire::Rejection::SUPERSEDED || rejection.kind() == wire::Rejection::CONFLICT;
  if (message.has_rejection() && !is_about_job) {
    if (rejection.kind() == wire::Rejection::PASSING && !is_open_) return try_again(rejection.reason());
    return fail(rejection.reason());
  }
  if (message.has_welcome()) {
    is_open_ = true;
    deadline_.cancel();
    next_attempt_.cancel();
    if (!message.welcome().has_snapshot()) return callbacks_.on_connected();
  }
  if (is_open_ || message.has_rejection()) callbacks_.on_message(message);
}

void DaemonLink::lose() {
  if (is_closing_) return deadline_.start(Duration(0), on_gone_);
  if (is_open_) {
    drop_streams();
    return AgentLink::lose();
  }
  DialTrouble trouble = explain_dial(control_->ending());
  // A pod's name may still lead to one of an earlier release, which had another key.
  if (!trouble.may_pass && !daemons_.are_pods)
    return fail(concat("cannot use the agent at ", address_, ": ", trouble.text));
  try_again(std::move(trouble.text));
}

void DaemonLink::close(Callback done) {
  is_closing_ = true;
  next_attempt_.cancel();
  on_gone_ = [this, done = std::move(done)] {
    drop_streams();
    done();
  };
  if (!std::exchange(is_open_, false)) {
    drop_streams();
    return deadline_.start(Duration(0), on_gone_);
  }
  wire::ToAgent command;
  command.mutable_farewell();
  control_->send(command.SerializeAsString());
  deadline_.start(kFarewellTime, on_gone_);
}

}  // namespace roundel::launcher
