#include "agent/daemon/serve.h"

#include "agent/daemon/daemon.h"
#include "common/failure.h"
#include "control/descriptors.h"
#include "control/log.h"
#include "control/signals.h"

namespace roundel::agent {

int serve_daemon(const std::string& address, const Key& key, uint32_t slots) {
  EventLoop loop;
  std::optional<Daemon> daemon;
  const auto stop_if_done = [&] {
    if (daemon->is_stopping() && daemon->is_idle()) loop.stop();
  };
  const SignalWatch signals(loop, job_signals(), [&](int number) {
    if (!is_for_workers(number) && !daemon->is_idle())
      log(concat("got ", signal_name(number), "; waiting for the jobs to leave"));
    daemon->signal(number);
    stop_if_done();
  });
  const Log lines(LogLevel::kInfo, true,
                  [](const std::string& line) { (void)write_all(STDERR_FILENO, line); });
  const auto announce = [&](const Daemon::Listening& at) {
    log(concat("listening on ", address.substr(0, address.rfind(':') + 1), at.port, ", with ", at.slots,
               at.slots == 1 ? " slot" : " slots"));
  };
  daemon.emplace(
      loop, Daemon::Settings{{address}, key, slots},
      Daemon::Callbacks{announce, [] {}, [&](const JobSession::Ending& /*ending*/) { stop_if_done(); }});
  loop.run();
  return 0;
}

int check_daemon(const std::string& address, const Key& key) {
  constexpr Duration kPatience{5'000};
  // A HealthCheckResponse of grpc.health.v1 whose status is SERVING.
  constexpr std::string_view kServing = "\x08\x01";
  EventLoop loop;
  RpcClient client(loop);
  std::string trouble = "there was no answer";
  Timer deadline(loop);
  deadline.start(kPatience, [&] { loop.stop(); });
  const auto streams = client.dial(address, key, {"/grpc.health.v1.Health/Check"});
  streams[0]->send(std::string());
  streams[0]->receive(
      [&](const std::string& answer) {
        trouble = answer == kServing ? "" : "it says that it is not serving";
        loop.stop();
      },
      [&] {
        trouble = explain_dial(streams[0]->ending()).text;
        loop.stop();
      });
  loop.run();
  if (trouble.empty())
    return write_all(STDOUT_FILENO, concat("the agent at ", address, " is serving\n")) == 0 ? 0 : 1;
  (void)write_all(STDERR_FILENO,
                  concat("roundel: the agent at ", address, " failed its check: ", trouble, '\n'));
  return 1;
}

}  // namespace roundel::agent
