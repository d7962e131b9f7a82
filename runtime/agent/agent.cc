#include "runtime/agent/agent.h"

#include "runtime/agent/client.h"
#include "runtime/agent/solo.h"
#include "runtime/environment.h"

namespace roundel::runtime {

std::unique_ptr<Agent> join_job() {
  const std::string address = variable("ROUNDEL_AGENT");
  if (address.empty()) return std::make_unique<SoloAgent>();
  return std::make_unique<AgentClient>(address, variable("ROUNDEL_WORKER_KEY"));
}

}  // namespace roundel::runtime
