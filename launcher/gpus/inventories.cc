#include "launcher/gpus/inventories.h"

#include <deque>

#include "control/descriptors.h"
#include "launcher/fleet.h"
#include "launcher/output/plain_lines.h"

namespace roundel::launcher {
namespace {

class Round {
 public:
  Round(const Options& options, Orders::Purpose purpose);
  [[nodiscard]] std::vector<wire::Inventory> run();

 private:
  void connected(uint32_t host);
  void hear(uint32_t host, const wire::FromAgent& message);
  void fail(uint32_t host, const std::string& reason);
  void beat();

  const Options& options_;
  const Orders::Purpose purpose_;
  const Timing timing_ = Timing::from_environment();
  EventLoop loop_;
  std::vector<Route> routes_;
  AddressBook no_addresses_{0};  ///< Only a job's orders draw on it.
  Orders orders_;
  std::vector<wire::Inventory> inventories_;
  std::deque<Timer> deadlines_;  ///< By host.
  std::optional<std::pair<uint32_t, std::string>> failure_;
  Timer next_beat_{loop_};
  Fleet fleet_;
};

Round::Round(const Options& options, Orders::Purpose purpose)
    : options_(options),
      purpose_(purpose),
      routes_(plan_routes(options.hosts, options)),
      orders_(options, routes_, no_addresses_, timing_),
      inventories_(options.hosts.size()),
      fleet_(loop_, routes_, options.start_timeout,
             {.claim = [this](uint32_t host) { return orders_.claim(host); },
              .on_connected = [this](uint32_t host) { connected(host); },
              .on_message = [this](uint32_t host, const wire::FromAgent& message) { hear(host, message); },
              .on_output = [](wire::OutputChunk& /*chunk*/, const Callback& done) { done(); },
              .on_lost = [this](uint32_t host, const std::string& why) { fail(host, why); },
              .on_done = [this](uint32_t host) { fail(host, "an agent left without an answer"); },
              .on_all_gone = [this] { loop_.stop(); }}) {
  for (uint32_t host = 0; host < fleet_.size(); ++host) deadlines_.emplace_back(loop_);
}

std::vector<wire::Inventory> Round::run() {
  beat();
  loop_.run();
  if (!failure_) return std::move(inventories_);
  const auto& [host, reason] = *failure_;
  std::string text = concat(reason, '\n', behind_margin("  | ", fleet_.last_words(host)));
  text.pop_back();
  throw Failure(Failure::Kind::kAborted, text);
}

void Round::connected(uint32_t host) {
  fleet_.send(host, orders_.setup(host, purpose_));
  deadlines_[host].start(options_.start_timeout, [this, host] {
    fail(host,
         concat("the agent on ", options_.hosts[host].name, " did not answer within ",
                options_.start_timeout.count(), " s; check that the host is up, or raise --start-timeout"));
  });
}

void Round::hear(uint32_t host, const wire::FromAgent& message) {
  if (message.has_fault()) return fail(host, message.fault().reason());
  if (!message.has_inventory()) return;
  inventories_[host] = message.inventory();
  deadlines_[host].cancel();
  fleet_.release(host);
}

void Round::fail(uint32_t host, const std::string& reason) {
  if (!failure_) failure_ = {host, reason};
  fleet_.release_all();
}

void Round::beat() {
  fleet_.broadcast(Orders::heartbeat());
  next_beat_.start(timing_.heartbeat, [this] { beat(); });
}

}  // namespace

std::vector<wire::Inventory> take_inventories(const Options& options, Orders::Purpose purpose) {
  raise_descriptor_limit();
  return Round(options, purpose).run();
}

}  // namespace roundel::launcher
