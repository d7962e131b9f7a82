#include "agent/net/dial.h"

#include <sys/socket.h>

#include <algorithm>

#include "common/failure.h"

namespace roundel::agent {
namespace {

// It leaves time for lost SYNs, which are sent again after 1 and 3 s.
constexpr Duration kProbeTimeout{5'000};
constexpr Duration kHeadStart{250};
// How long a probe that has one good address waits for the others, which a firewall may never answer.
constexpr Duration kStragglerWait{100};

}  // namespace

Dial::Dial(EventLoop& loop, Identity self, Contact target, std::optional<LinkName> link, OnDone on_done)
    : loop_(loop),
      self_(std::move(self)),
      target_(std::move(target)),
      link_(std::move(link)),
      on_done_(std::move(on_done)),
      next_step_(loop),
      deadline_(loop) {
  set_timeout(link_ ? self_.link_timeout : kProbeTimeout);
  next_step_.start(Duration(0), [this] {
    if (link_) next_step_.start(kHeadStart, [this] { attempt_up_to(target_.addresses.size()); });
    attempt_up_to(link_ ? 1 : target_.addresses.size());
  });
}

void Dial::attempt_up_to(size_t count) {
  while (attempts_.size() < std::min(count, target_.addresses.size())) {
    Attempt& attempt = attempts_.emplace_back(
        target_.addresses[attempts_.size()],
        DiallerHandshake(self_.job_token, fingerprint(target_.name), link_.value_or(LinkName{})));
    attempt.socket = begin_connect(attempt.address, target_.port);
    if (!attempt.socket) {
      if (errno == EMFILE) {
        lacks_descriptors_ = true;
        setback_ = Setback::kCrowded;
      }
      attempt.error = errno_text(errno);
      count = target_.addresses.size();
      continue;
    }
    attempt.watch.emplace(loop_, attempt.socket.get());
    attempt.watch->when_writable([this, &attempt] { greet(attempt); });
  }
  review();
}

void Dial::greet(Attempt& attempt) {
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(attempt.socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error == 0 && !send_whole(attempt.socket.get(), attempt.handshake.hello())) error = errno;
  if (error != 0) return settle(attempt, errno_text(error));
  attempt.watch->while_readable([this, &attempt] { hear(attempt); });
}

void Dial::hear(Attempt& attempt) {
  const Receipt receipt = receive_exactly(attempt.socket.get(), attempt.received, kChallengeBytes);
  if (receipt == Receipt::kPartial) return;
  // At the other addresses, it is likelier that an agent has hung up because it is another host's.
  if (attempt.received.empty() && &attempt == &attempts_.front()) setback_ = Setback::kCrowded;
  const std::optional<std::string> proof = attempt.handshake.answer(attempt.received);
  if (!proof) return settle(attempt, "something else answered");
  if (link_) {
    // If the socket is broken, no verdict comes.
    (void)send_whole(attempt.socket.get(), *proof);
    return await_verdict(attempt);
  }
  attempt.proven = true;
  if (!next_step_.pending()) next_step_.start(kStragglerWait, [this] { finish(); });
  settle(attempt, "");
}

void Dial::await_verdict(Attempt& attempt) {
  next_step_.cancel();
  attempts_.remove_if([&](const Attempt& other) { return &other != &attempt; });
  attempt.received.clear();
  attempt.watch.value().while_readable([this, &attempt] {
    if (receive_exactly(attempt.socket.get(), attempt.received, kTakenVerdict.size()) == Receipt::kPartial)
      return;
    attempt.watch.reset();
    attempt.proven = attempt.received == kTakenVerdict;
    if (attempt.proven) return finish(std::move(attempt.socket));
    setback_ = attempt.received == kLaterVerdict ? Setback::kDeferred : Setback::kCrowded;
    attempt.error = "it hung up";
    finish();
  });
}

void Dial::settle(Attempt& attempt, std::string error) {
  attempt.error = std::move(error);
  attempt.watch.reset();
  attempt.socket.reset();
  attempt_up_to(target_.addresses.size());
}

void Dial::review() {
  const auto under_way = [](const Attempt& attempt) { return attempt.watch.has_value(); };
  if (std::none_of(attempts_.begin(), attempts_.end(), under_way)) finish();
}

void Dial::finish(Fd socket) {
  Result result{.socket = std::move(socket)};
  std::string failures;
  for (const Attempt& attempt : attempts_) {
    if (attempt.proven) result.proven.push_back(attempt.address);
    failures += concat(failures.empty() ? "" : ", ", attempt.address, ": ",
                       attempt.error.empty() ? "no answer" : attempt.error);
  }
  if (result.proven.empty()) {
    const char* fix = lacks_descriptors_
                          ? "raise the limit with `ulimit -n`"
                          : "check the routes between them, and if a firewall allows only some "
                            "ports, name those with --port-range";
    result.error = concat(self_.name, " cannot reach ", target_.name, " on TCP port ", target_.port, " (",
                          failures, "); ", fix);
    result.setback = setback_;
  }
  attempts_.clear();
  next_step_.cancel();
  deadline_.cancel();
  std::exchange(on_done_, nullptr)(std::move(result));
}

}  // namespace roundel::agent
