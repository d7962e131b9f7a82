#pragma once

#include <functional>
#include <list>
#include <optional>

#include "agent/checkup/link_test_client.h"
#include "agent/checkup/link_test_server.h"
#include "agent/net/data_listener.h"
#include "agent/net/dial.h"
#include "proto/agent.pb.h"

namespace roundel::agent {

/// This host's part in `roundel doctor`: it makes the checks that a job would make, and tests links to other
/// hosts. It starts no process. Use it on the loop's thread.
class Checkup {
 public:
  /// Answers Findings.
  Checkup(EventLoop& loop, const wire::Setup& setup, const wire::Inventory& inventory,
          std::function<void(const wire::FromAgent&)> to_launcher);

  /// Answers LinkTested, later.
  void test(const wire::LinkTest& test);

 private:
  /// Throws Failure.
  void listen(const wire::Setup& setup, wire::Findings& findings);
  void serve(Fd socket);
  void probe(const Contact& target);
  void measure(const Contact& target);

  EventLoop& loop_;
  std::function<void(const wire::FromAgent&)> to_launcher_;
  Identity self_;
  std::optional<DataListener> listener_;
  Fd master_port_;
  std::list<Dial> probes_;
  std::optional<LinkTestClient> client_;
  std::list<LinkTestServer> servers_;
};

}  // namespace roundel::agent
