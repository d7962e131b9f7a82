#include "runtime/agent/agent.h"

#include <sys/resource.h>

#include <bit>

#include "runtime/adoption/adoption.h"
#include "runtime/agent/cleared_variables.h"
#include "runtime/agent/client.h"
#include "runtime/agent/control_channel.h"
#include "runtime/agent/other_launchers.h"
#include "runtime/agent/solo.h"
#include "runtime/support/environment.h"

namespace roundel::runtime {

using collectives::shm::Heap;
using collectives::shm::Mapping;

std::shared_ptr<Mapping> Agent::segment(const std::string& label, size_t bytes, int users) {
  return std::make_shared<Mapping>(memory_file(label, bytes, users).get(), bytes);
}

std::shared_ptr<Heap> Agent::open_heap() {
  const std::lock_guard lock(heap_mutex_);
  if (heap_) return heap_;
  // The file is sparse, so its size costs nothing, but a limit on the size of files applies to it.
  const int workers = topology().world().local_size();
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(RLIMIT_FSIZE, &limit);
  const size_t region_bytes = std::bit_floor(std::min<size_t>(size_t{1} << 42, limit.rlim_cur / workers));
  heap_ = std::make_shared<Heap>(memory_file("heap", region_bytes * workers, workers), region_bytes,
                                 topology().world().local_index());
  opened_heap_.store(heap_.get());
  return heap_;
}

std::string agent_address() {
  return number_variable("ROUNDEL_ALONE", 0) == 0 ? variable("ROUNDEL_AGENT") : "";
}

std::unique_ptr<Agent> rendezvous(const Progress& progress) {
  report_cleared_variables();
  if (number_variable("ROUNDEL_ALONE", 0) == 0 && agent_address().empty() && seek_adoption()) {
    ControlChannel::get().attach();
    std::unique_ptr<Agent> agent = rendezvous(progress);
    set_rank_variables(agent->topology().rank_info());
    return agent;
  }
  if (const std::string address = agent_address(); !address.empty())
    return std::make_unique<AgentClient>(address, variable("ROUNDEL_WORKER_KEY"), progress);
  if (number_variable("ROUNDEL_ALONE", 0) == 0) refuse_other_launchers();
  return std::make_unique<SoloAgent>();
}

}  // namespace roundel::runtime
