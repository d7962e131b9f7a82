#include "launcher/agents/connect/login_link.h"

#include <algorithm>
#include <initializer_list>

#include "common/failure.h"
#include "control/log.h"

namespace roundel::launcher {
namespace {

constexpr int kMaxAttempts = 7;
constexpr Duration kFirstLoginPause{50};
constexpr const char* kNoAnswer = "it does not answer";

bool mentions(const std::string& words, std::initializer_list<std::string_view> phrases) {
  return std::any_of(phrases.begin(), phrases.end(),
                     [&](std::string_view phrase) { return words.find(phrase) != std::string::npos; });
}

/// Such as the dropped connections of an sshd that has too many at once. ssh says the same when a jump host
/// has refused us for good, but then it gives that reason too.
bool may_pass(const std::string& words) {
  return mentions(words, {"kex_exchange_identification", "Connection reset", "Connection closed by",
                          "timed out", "Broken pipe"}) &&
         !mentions(words, {"Permission denied", "Host key verification failed", "Connection refused",
                           "Could not resolve hostname"});
}

/// How ssh's words show a pod that is still starting. Empty if they show something else.
std::string explain_absence(const std::string& words) {
  if (mentions(words, {"Could not resolve hostname"})) return "its name does not resolve";
  if (mentions(words, {"Connection refused"})) return "its sshd is not up";
  if (mentions(words, {"No route to host", "Network is unreachable"})) return "there is no route to it";
  return may_pass(words) ? kNoAnswer : "";
}

/// A quiet ssh gives no reason at all.
bool may_be_new_key(const std::string& words) {
  return words.empty() ||
         (mentions(words, {"Host key verification failed"}) && !mentions(words, {"HAS CHANGED"}));
}

}  // namespace

LoginLink::LoginLink(EventLoop& loop, RpcClient& client, LoginQueue& queue, Route route,
                     std::chrono::seconds timeout, bool awaits_host, Callbacks callbacks)
    : AgentLink(route.host, std::move(callbacks)),
      loop_(loop),
      client_(client),
      route_(std::move(route)),
      timeout_(timeout),
      hindrance_(awaits_host && route_.kind == Route::Kind::kSsh ? kNoAnswer : ""),
      deadline_(loop),
      next_attempt_(loop) {
  if (route_.remote()) {
    ticket_.emplace(queue, [this] { begin(); });
  } else {
    begin();
  }
}

void LoginLink::close(Callback done) {
  stop_trying();
  key_query_.reset();
  process_ ? process_->hang_up(std::move(done)) : loop_.post(std::move(done));
  drop_streams();
}

void LoginLink::begin() {
  deadline_.start(timeout_, [this] {
    fail(concat("no agent answered on ", route_.host, " within ", timeout_.count(), " s",
                hindrance_.empty() ? "" : ": ", hindrance_,
                "; check that the host is up, or raise --start-timeout"));
  });
  attempt();
}

void LoginLink::attempt() {
  ++attempts_;
  const auto on_greeting = [this](Fd socket) {
    stop_trying();
    take(client_.call(std::move(socket), {kControlMethod, kOutputMethod}));
    is_open_ = true;
    callbacks_.on_connected();
  };
  process_.emplace(loop_, route_,
                   AgentProcess::Callbacks{on_greeting, [this](const Exit& exit) { attempt_failed(exit); }});
}

void LoginLink::attempt_failed(const Exit& exit) {
  if (route_.kind == Route::Kind::kKubexec && exit.code == Route::kNoInputStatus && !route_.adjusted) {
    route_.adjusted = true;
    return attempt_after(Duration(0));
  }
  if (route_.kind != Route::Kind::kSsh || exit.code != Route::kSshFailedStatus)
    return fail(route_.explain(exit));
  if (may_be_new_key(last_words()) && !key_query_) {
    key_query_.emplace(loop_, route_, [this, exit](bool unset) {
      if (!unset) return retry(exit);
      log(concat("accepting the host key of ", route_.host, " if it is new"));
      route_.adjusted = true;
      attempt_after(Duration(0));
    });
    return;
  }
  retry(exit);
}

void LoginLink::retry(const Exit& exit) {
  const std::string words = last_words();
  if (!hindrance_.empty()) {
    // A quiet ssh gives no reason.
    hindrance_ = words.empty() ? "ssh fails without a word" : explain_absence(words);
    if (hindrance_.empty()) return fail(route_.explain(exit));
  } else {
    if (!may_pass(words) || attempts_ >= kMaxAttempts) return fail(route_.explain(exit));
    log(concat("the login to ", route_.host, " was cut off; trying again"));
  }
  // Logins that were turned away together should not come back together.
  const Duration pause = kFirstLoginPause * (1 << (std::min(attempts_, kMaxAttempts - 1) - 1));
  attempt_after(pause + Duration(std::hash<std::string>()(route_.host) % pause.count()));
}

void LoginLink::attempt_after(Duration pause) {
  next_attempt_.start(pause, [this] { attempt(); });
}

void LoginLink::stop_trying() {
  deadline_.cancel();
  next_attempt_.cancel();
  ticket_.reset();
  hindrance_.clear();
}

// Later, since the callback leads to close(), which destroys whatever is calling us.
void LoginLink::fail(const std::string& reason) {
  stop_trying();
  deadline_.start(Duration(0), [this, reason] { callbacks_.on_lost(reason); });
}

}  // namespace roundel::launcher
