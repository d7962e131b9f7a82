#include "agent/checkup/checkup.h"

#include "agent/checkup/rival_horovod.h"
#include "agent/net/job_network.h"
#include "agent/process/command.h"
#include "agent/workers/generation_services.h"
#include "common/failure.h"

namespace roundel::agent {
namespace {

/// Adds a column to the doctor's table. `look` returns what the cell shows, or throws Failure.
bool check(wire::Findings& findings, const wire::Setup& setup, const char* subject,
           const std::function<std::string()>& look) {
  wire::Findings::Check& check = *findings.add_checks();
  check.set_subject(subject);
  try {
    check.set_result(look());
  } catch (const Failure& failure) {
    const bool names_host = failure.kind() == Failure::Kind::kInvalidArgument;
    check.set_fault(names_host ? failure.what() : concat("on ", setup.name(), ", ", failure.what()));
  }
  return check.fault().empty();
}

bool is_relative_path(const std::string& command) {
  return !command.starts_with('/') && (command.find('/') != std::string::npos || command.ends_with(".py"));
}

}  // namespace

Checkup::Checkup(EventLoop& loop, const wire::Setup& setup, const wire::Inventory& inventory,
                 std::function<void(const wire::FromAgent&)> to_launcher)
    : loop_(loop), to_launcher_(std::move(to_launcher)), self_{setup.name(), setup.token()} {
  wire::FromAgent message;
  wire::Findings& findings = *message.mutable_findings();
  findings.set_version(ROUNDEL_VERSION);
  *findings.mutable_inventory() = inventory;
  const bool has_directory = check(findings, setup, "DIRECTORY", [&] {
    check_directory(setup);
    return "ok";
  });
  if (!setup.command().empty()) {
    check(findings, setup, "COMMAND",
          [&] { return has_directory || !is_relative_path(setup.command(0)) ? find_command(setup) : ""; });
  }
  if (const std::string rival = find_rival_horovod(setup); !rival.empty()) {
    wire::Findings::Check& python = *findings.add_checks();
    python.set_subject("HOROVOD");
    python.set_fault(
        concat("a real Horovod is installed on ", setup.name(), ", as ", rival,
               ", so `import horovod` may not give Roundel; run `pip uninstall horovod` there, and then "
               "install Roundel's package again"));
  }
  check(findings, setup, "NETWORK", [&] {
    listen(setup, findings);
    return "ok";
  });
  to_launcher_(message);
}

void Checkup::listen(const wire::Setup& setup, wire::Findings& findings) {
  wire::Prepared network;
  describe_network(setup, network);
  if (setup.accept_links()) {
    listener_.emplace(loop_, bind_free_port(network_of(setup), ports_of(setup)), self_.job_token,
                      fingerprint(self_.name),
                      [this](const LinkName& /*link*/, Fd socket) { serve(std::move(socket)); });
    wire::Contact& contact = *findings.mutable_contact();
    contact.set_host(setup.host());
    contact.set_name(self_.name);
    *contact.mutable_addresses() = network.addresses();
    contact.set_port(listener_->port());
  }
  // A job needs this port too, so a range that is one short must show here.
  if (setup.pick_master_port()) master_port_ = bind_master_port(setup);
}

void Checkup::serve(Fd socket) {
  std::erase_if(servers_, std::mem_fn(&LinkTestServer::finished));
  servers_.emplace_back(loop_, std::move(socket));
}

void Checkup::test(const wire::LinkTest& test) {
  const Contact target = contact_from(test.target());
  return test.measure() ? measure(target) : probe(target);
}

void Checkup::probe(const Contact& target) {
  probes_.emplace_back(loop_, self_, target, std::nullopt, [this, host = target.host](Dial::Result result) {
    wire::FromAgent message;
    wire::LinkTested& tested = *message.mutable_link_tested();
    tested.set_target(host);
    tested.set_fault(std::move(result.error));
    if (!result.proven.empty()) tested.set_address(result.proven.front());
    to_launcher_(message);
  });
}

void Checkup::measure(const Contact& target) {
  client_.emplace(loop_, self_, target, [this, host = target.host](const LinkTestClient::Reading& reading) {
    wire::FromAgent message;
    wire::LinkTested& tested = *message.mutable_link_tested();
    tested.set_target(host);
    tested.set_fault(reading.fault);
    tested.set_round_trip_seconds(reading.round_trip_seconds);
    tested.set_bytes_per_second(reading.bytes_per_second);
    to_launcher_(message);
  });
}

}  // namespace roundel::agent
