#include "launcher/doctor/doctor.h"

#include <deque>

#include "common/failure.h"
#include "control/descriptors.h"
#include "control/signals.h"
#include "launcher/agents/fleet.h"
#include "launcher/doctor/gpu_findings.h"
#include "launcher/doctor/report.h"
#include "proto/agent.pb.h"

namespace roundel::launcher {
namespace {

constexpr int kFaultStatus = 1;
// An agent gives up on a link sooner, so only its own silence takes this long.
constexpr std::chrono::seconds kLinkTestTimeout{15};

/// Shows what is being done on a terminal, in place of the text before.
void show_progress(const std::string& text) {
  if (::isatty(STDERR_FILENO) == 0) return;
  constexpr size_t kWidth = 40;
  (void)write_all(STDERR_FILENO, concat('\r', std::string(kWidth, ' '), '\r', text));
}

/// Asks the agents in three stages, each of which ends when all have answered or been given up: every host
/// checks itself, all links are probed at once, and then one link at a time is measured. Any two links may
/// share a switch's uplink or a machine's cores.
class Doctor {
 public:
  explicit Doctor(const DoctorOptions& job);
  [[nodiscard]] Report run();

 private:
  enum class Stage { kHosts, kProbes, kMeasurements, kOver };

  struct HostState {
    explicit HostState(EventLoop& loop) : deadline(loop) {}
    std::optional<wire::Contact> contact;  ///< While it can take part in tests of links.
    bool examined = false;                 ///< Its Findings have come.
    uint32_t owed = 1;                     ///< Answers. The login has a deadline of its own.
    Timer deadline;
    std::map<uint32_t, size_t> links;  ///< Those from this host: the index in the report, by target.
  };

  void connected(uint32_t host);
  void hear(uint32_t host, const wire::FromAgent& message);
  void note(uint32_t host, const wire::Findings& findings);
  void note(uint32_t host, const wire::LinkTested& tested);
  void await(uint32_t host, std::chrono::seconds limit, const char* advice);
  void settle(uint32_t host, uint32_t answers);
  void lose(uint32_t host, std::string reason);
  void dismiss(uint32_t host);
  void advance();
  void probe_links();
  void measure_next_link();
  void test(const Report::Link& link, wire::Contact target);
  void finish();

  [[nodiscard]] const std::string& name(uint32_t host) const { return job_.hosts[host].name; }
  [[nodiscard]] Report::Check& login(uint32_t host) { return report_.hosts[host].checks.front(); }

  const DoctorOptions& job_;
  EventLoop loop_;
  SignalWatch signals_;  ///< Ahead of the members that start threads.
  HostTable hosts_{job_.hosts, job_.connect};
  Commands commands_{hosts_, job_.program};
  Report report_;
  std::deque<HostState> states_;
  std::vector<std::optional<wire::Inventory>> inventories_;  ///< By host.
  Stage stage_ = Stage::kHosts;
  size_t owed_;  ///< By all hosts together.
  size_t next_link_ = 0;
  Fleet fleet_;
};

Doctor::Doctor(const DoctorOptions& job)
    : job_(job),
      signals_(loop_, {SIGINT, SIGTERM},
               [this](int number) {
                 if (stage_ == Stage::kOver) return loop_.stop();
                 report_.signal = number;
                 finish();
               }),
      inventories_(job.hosts.size()),
      owed_(job.hosts.size()),
      fleet_(loop_, hosts_, commands_,
             {.on_connected = [this](uint32_t host) { connected(host); },
              .on_message = [this](uint32_t host, const wire::FromAgent& message) { hear(host, message); },
              .on_lost = [this](uint32_t host, const std::string& why) { lose(host, why); },
              .on_done = [this](uint32_t host) { lose(host, concat("the agent on ", name(host), " left")); },
              .on_all_gone = [this] { loop_.stop(); }}) {
  for (const Host& host : job.hosts) {
    report_.hosts.push_back({host.name, {{"LOGIN", ""}}});
    states_.emplace_back(loop_);
  }
}

Report Doctor::run() {
  show_progress("checking the hosts");
  loop_.run();
  show_progress("");
  for (uint32_t host = 0; host < fleet_.size(); ++host) login(host).evidence = fleet_.last_words(host);
  add_gpu_findings(job_, inventories_, report_);
  return std::move(report_);
}

void Doctor::connected(uint32_t host) {
  login(host).result = hosts_.route(host).remote() ? "ok" : "local";
  fleet_.send(host, commands_.setup(host, Commands::Purpose::kCheckup));
  await(host, job_.connect.start_timeout,
        "look for a file system that hangs there, or raise --start-timeout");
}

void Doctor::hear(uint32_t host, const wire::FromAgent& message) {
  if (message.has_findings()) return note(host, message.findings());
  if (message.has_link_tested()) return note(host, message.link_tested());
  if (!message.has_fault()) return;
  if (states_[host].examined) return lose(host, message.fault().reason());
  // Every other fault would be among the findings.
  report_.hosts[host].checks.push_back({"VERSION", "", message.fault().reason()});
  dismiss(host);
}

void Doctor::note(uint32_t host, const wire::Findings& findings) {
  HostState& state = states_[host];
  if (std::exchange(state.examined, true)) return;
  std::vector<Report::Check>& checks = report_.hosts[host].checks;
  checks.push_back({"VERSION", findings.version()});
  if (findings.version() != ROUNDEL_VERSION) {
    checks.back().fault =
        concat(name(host), " has roundel ", findings.version(),
               ", but this machine has " ROUNDEL_VERSION "; install one release on every host");
  }
  for (const wire::Findings::Check& check : findings.checks())
    checks.push_back({check.subject(), check.result(), check.fault()});
  inventories_[host] = findings.inventory();
  if (findings.has_contact()) state.contact = findings.contact();
  settle(host, 1);
}

void Doctor::note(uint32_t host, const wire::LinkTested& tested) {
  const HostState& state = states_[host];
  const auto found = state.links.find(tested.target());
  if (found == state.links.end() || state.owed == 0) return;
  Report::Link& link = report_.links[found->second];
  if (stage_ == Stage::kProbes) link.address = tested.address();
  link.round_trip_seconds = tested.round_trip_seconds();
  link.bytes_per_second = tested.bytes_per_second();
  link.fault = tested.fault();
  settle(host, 1);
}

void Doctor::await(uint32_t host, std::chrono::seconds limit, const char* advice) {
  states_[host].deadline.start(limit, [this, host, limit, advice] {
    lose(host, concat("the agent on ", name(host), " did not answer within ", limit.count(), " s; ", advice));
  });
}

void Doctor::settle(uint32_t host, uint32_t answers) {
  HostState& state = states_[host];
  state.owed -= answers;
  if (state.owed == 0) state.deadline.cancel();
  owed_ -= answers;
  if (owed_ == 0) advance();
}

void Doctor::lose(uint32_t host, std::string reason) {
  // A fix follows a semicolon. Where the cause is unknown, the reason comes with none.
  if (reason.find("; ") == std::string::npos)
    reason += "; check that the host is up, and that its login scripts let `roundel --version` run";
  login(host).fault = std::move(reason);
  dismiss(host);
}

void Doctor::dismiss(uint32_t host) {
  states_[host].contact.reset();
  fleet_.release(host);
  settle(host, states_[host].owed);
}

void Doctor::advance() {
  if (stage_ == Stage::kHosts) probe_links();
  if (owed_ == 0 && stage_ != Stage::kOver) measure_next_link();
}

void Doctor::probe_links() {
  stage_ = Stage::kProbes;
  show_progress("probing the links");
  // The ring closes over the hosts that are out, so that their neighbours' faults show too.
  std::vector<uint32_t> ring;
  for (uint32_t host = 0; host < fleet_.size(); ++host) {
    if (states_[host].contact) ring.push_back(host);
  }
  report_.links = plan_links(ring);
  for (size_t index = 0; index < report_.links.size(); ++index) {
    const Report::Link& link = report_.links[index];
    states_[link.from].links[link.to] = index;
    if (const auto& target = states_[link.to].contact) test(link, *target);
  }
}

void Doctor::measure_next_link() {
  stage_ = Stage::kMeasurements;
  while (next_link_ < report_.links.size()) {
    const Report::Link& link = report_.links[next_link_++];
    const std::optional<wire::Contact>& target = states_[link.to].contact;
    if (!link.neighbours || link.address.empty() || !states_[link.from].contact || !target) continue;
    show_progress(concat("measuring from host ", link.from + 1, " of ", fleet_.size()));
    return test(link, *target);
  }
  finish();
}

void Doctor::test(const Report::Link& link, wire::Contact target) {
  wire::ToAgent command;
  if (stage_ == Stage::kMeasurements) {
    command.mutable_link_test()->set_measure(true);
    target.clear_addresses();
    target.add_addresses(link.address);
  }
  *command.mutable_link_test()->mutable_target() = std::move(target);
  fleet_.send(link.from, command.SerializeAsString());
  ++states_[link.from].owed;
  ++owed_;
  await(link.from, kLinkTestTimeout, "check that the host is up and not overloaded");
}

void Doctor::finish() {
  stage_ = Stage::kOver;
  for (HostState& state : states_) state.deadline.cancel();
  fleet_.release_all();
}

}  // namespace

int run_doctor(const DoctorOptions& job) {
  raise_descriptor_limit();
  const Report report = Doctor(job).run();
  if (const int error = write_all(STDOUT_FILENO, report.describe()))
    throw_errno("write to standard output", error);
  if (report.signal != 0) return kSignalledStatus + report.signal;
  return report.count_faults() == 0 ? 0 : kFaultStatus;
}

}  // namespace roundel::launcher
