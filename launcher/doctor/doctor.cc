#include "launcher/doctor/doctor.h"

#include <deque>

#include "common/concat.h"
#include "common/failure.h"
#include "control/descriptors.h"
#include "control/signals.h"
#include "launcher/doctor/gpu_findings.h"
#include "launcher/doctor/link_plan.h"
#include "launcher/doctor/report.h"
#include "launcher/fleet.h"
#include "launcher/orders.h"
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
class Examination {
 public:
  explicit Examination(const Options& job);
  [[nodiscard]] Report run();

 private:
  enum class Stage { kHosts, kProbes, kMeasurements, kOver };

  struct Patient {
    explicit Patient(EventLoop& loop) : deadline(loop) {}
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
  void beat();

  [[nodiscard]] const std::string& name(uint32_t host) const { return job_.hosts[host].name; }
  [[nodiscard]] Report::Check& login(uint32_t host) { return report_.hosts[host].checks.front(); }

  const Options& job_;
  const Timing timing_ = Timing::from_environment();
  EventLoop loop_;
  SignalWatch signals_;  ///< Ahead of the members that start threads.
  std::vector<Route> routes_;
  AddressBook no_addresses_{0};  ///< Only a job's orders draw on it.
  Orders orders_;
  Report report_;
  std::deque<Patient> patients_;
  std::vector<std::optional<wire::Inventory>> inventories_;  ///< By host.
  Stage stage_ = Stage::kHosts;
  size_t owed_;  ///< By all hosts together.
  size_t next_link_ = 0;
  Timer next_beat_{loop_};
  Fleet fleet_;
};

Examination::Examination(const Options& job)
    : job_(job),
      signals_(loop_, {SIGINT, SIGTERM},
               [this](int number) {
                 if (stage_ == Stage::kOver) return loop_.stop();
                 report_.signal = number;
                 finish();
               }),
      routes_(plan_routes(job.hosts, job)),
      orders_(job, routes_, no_addresses_, timing_),
      inventories_(job.hosts.size()),
      owed_(job.hosts.size()),
      fleet_(loop_, routes_, job.start_timeout,
             {.claim = [this](uint32_t host) { return orders_.claim(host); },
              .on_connected = [this](uint32_t host) { connected(host); },
              .on_message = [this](uint32_t host, const wire::FromAgent& message) { hear(host, message); },
              .on_output = [](wire::OutputChunk& /*chunk*/, const Callback& done) { done(); },
              .on_lost = [this](uint32_t host, const std::string& why) { lose(host, why); },
              .on_done = [this](uint32_t host) { lose(host, concat("the agent on ", name(host), " left")); },
              .on_all_gone = [this] { loop_.stop(); }}) {
  for (const Host& host : job.hosts) {
    report_.hosts.push_back({host.name, {{"LOGIN", ""}}});
    patients_.emplace_back(loop_);
  }
}

Report Examination::run() {
  show_progress("checking the hosts");
  beat();
  loop_.run();
  show_progress("");
  for (uint32_t host = 0; host < fleet_.size(); ++host) login(host).evidence = fleet_.last_words(host);
  add_gpu_findings(job_, inventories_, report_);
  return std::move(report_);
}

void Examination::connected(uint32_t host) {
  login(host).result = routes_[host].remote() ? "ok" : "local";
  fleet_.send(host, orders_.setup(host, Orders::Purpose::kCheckup));
  await(host, job_.start_timeout, "look for a file system that hangs there, or raise --start-timeout");
}

void Examination::hear(uint32_t host, const wire::FromAgent& message) {
  if (message.has_findings()) return note(host, message.findings());
  if (message.has_link_tested()) return note(host, message.link_tested());
  if (!message.has_fault()) return;
  if (patients_[host].examined) return lose(host, message.fault().reason());
  // Every other fault would be among the findings.
  report_.hosts[host].checks.push_back({"VERSION", "", message.fault().reason()});
  dismiss(host);
}

void Examination::note(uint32_t host, const wire::Findings& findings) {
  Patient& patient = patients_[host];
  if (std::exchange(patient.examined, true)) return;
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
  if (findings.has_contact()) patient.contact = findings.contact();
  settle(host, 1);
}

void Examination::note(uint32_t host, const wire::LinkTested& tested) {
  const Patient& patient = patients_[host];
  const auto found = patient.links.find(tested.target());
  if (found == patient.links.end() || patient.owed == 0) return;
  Report::Link& link = report_.links[found->second];
  if (stage_ == Stage::kProbes) link.address = tested.address();
  link.round_trip_seconds = tested.round_trip_seconds();
  link.bytes_per_second = tested.bytes_per_second();
  link.fault = tested.fault();
  settle(host, 1);
}

void Examination::await(uint32_t host, std::chrono::seconds limit, const char* advice) {
  patients_[host].deadline.start(limit, [this, host, limit, advice] {
    lose(host, concat("the agent on ", name(host), " did not answer within ", limit.count(), " s; ", advice));
  });
}

void Examination::settle(uint32_t host, uint32_t answers) {
  Patient& patient = patients_[host];
  patient.owed -= answers;
  if (patient.owed == 0) patient.deadline.cancel();
  owed_ -= answers;
  if (owed_ == 0) advance();
}

void Examination::lose(uint32_t host, std::string reason) {
  // A fix follows a semicolon. Where the cause is unknown, the reason comes with none.
  if (reason.find("; ") == std::string::npos)
    reason += "; check that the host is up, and that its login scripts let `roundel --version` run";
  login(host).fault = std::move(reason);
  dismiss(host);
}

void Examination::dismiss(uint32_t host) {
  patients_[host].contact.reset();
  fleet_.release(host);
  settle(host, patients_[host].owed);
}

void Examination::advance() {
  if (stage_ == Stage::kHosts) probe_links();
  if (owed_ == 0 && stage_ != Stage::kOver) measure_next_link();
}

void Examination::probe_links() {
  stage_ = Stage::kProbes;
  show_progress("probing the links");
  // The ring closes over the hosts that are out, so that their neighbours' faults show too.
  std::vector<uint32_t> ring;
  for (uint32_t host = 0; host < fleet_.size(); ++host) {
    if (patients_[host].contact) ring.push_back(host);
  }
  report_.links = plan_links(ring);
  for (size_t index = 0; index < report_.links.size(); ++index) {
    const Report::Link& link = report_.links[index];
    patients_[link.from].links[link.to] = index;
    if (const auto& target = patients_[link.to].contact) test(link, *target);
  }
}

void Examination::measure_next_link() {
  stage_ = Stage::kMeasurements;
  while (next_link_ < report_.links.size()) {
    const Report::Link& link = report_.links[next_link_++];
    const std::optional<wire::Contact>& target = patients_[link.to].contact;
    if (!link.neighbours || link.address.empty() || !patients_[link.from].contact || !target) continue;
    show_progress(concat("measuring from host ", link.from + 1, " of ", fleet_.size()));
    return test(link, *target);
  }
  finish();
}

void Examination::test(const Report::Link& link, wire::Contact target) {
  wire::ToAgent order;
  if (stage_ == Stage::kMeasurements) {
    order.mutable_link_test()->set_measure(true);
    target.clear_addresses();
    target.add_addresses(link.address);
  }
  *order.mutable_link_test()->mutable_target() = std::move(target);
  fleet_.send(link.from, order.SerializeAsString());
  ++patients_[link.from].owed;
  ++owed_;
  await(link.from, kLinkTestTimeout, "check that the host is up and not overloaded");
}

void Examination::finish() {
  stage_ = Stage::kOver;
  for (Patient& patient : patients_) patient.deadline.cancel();
  next_beat_.cancel();
  fleet_.release_all();
}

void Examination::beat() {
  fleet_.broadcast(Orders::heartbeat());
  next_beat_.start(timing_.heartbeat, [this] { beat(); });
}

}  // namespace

int run_doctor(const Options& job) {
  raise_descriptor_limit();
  const Report report = Examination(job).run();
  if (const int error = write_all(STDOUT_FILENO, report.describe()))
    throw_errno("write to standard output", error);
  if (report.signal != 0) return 128 + report.signal;
  return report.count_faults() == 0 ? 0 : kFaultStatus;
}

}  // namespace roundel::launcher
