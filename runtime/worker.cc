#include "runtime/worker.h"

#include <algorithm>
#include <numeric>

#include "runtime/support/environment.h"

namespace roundel::runtime {
namespace {

// A later init of the same process is a veteran's, which the others wait for.
std::atomic<bool> has_been_member = false;

std::string role() { return number_variable("ROUNDEL_ALONE", 0) == 0 ? variable("ROUNDEL_ROLE") : ""; }

RankInfo place_from_environment() {
  const auto number = [](const char* name) { return static_cast<int>(number_variable(name, 0)); };
  return {number("HOROVOD_RANK"),       number("HOROVOD_SIZE"),       number("HOROVOD_LOCAL_RANK"),
          number("HOROVOD_LOCAL_SIZE"), number("HOROVOD_CROSS_RANK"), number("HOROVOD_CROSS_SIZE")};
}

}  // namespace

Worker::Worker(Context::Settings settings) : is_elastic_(!role().empty()), settings_(std::move(settings)) {
  settings_.is_elastic = is_elastic_;
  if (role() == "newcomer" && !has_been_member) {
    planned_ = place_from_environment();
  } else {
    enter_generation();
  }
}

Context& Worker::admit() {
  const std::lock_guard lock(mutex_);
  if (refusal_) throw Failure(*refusal_);
  if (context_) return *context_;
  enter_generation();
  was_misplaced_ = context_->topology().rank_info() != planned_;
  return *context_;
}

void Worker::enter_generation() {
  try {
    while (!context_) {
      std::unique_ptr<Agent> agent = rendezvous(progress);
      has_been_member = true;
      try {
        context_ = std::make_unique<Context>(settings_, std::move(agent), timeline_);
      } catch (const Failure& failure) {
        // The generation has ended before it was set up.
        if (!is_elastic_ || failure.kind() != Failure::Kind::kAborted) throw;
      }
    }
  } catch (const Failure& failure) {
    refusal_ = failure;
    throw;
  }
  current_.store(context_.get(), std::memory_order_release);
}

// Returns false if the GPU is stuck.
bool Worker::leave() {
  planned_ = context_->topology().rank_info();
  settings_.exported = context_->sets().export_sets();
  for (const auto& [id, engine] : context_->sets().engines()) {
    if (engine->has_communicator()) gpu_history.sets.insert(id);
  }
  current_.store(nullptr);
  const bool has_left = context_->leave_to_rejoin();
  gpu_history.gpu = std::max(gpu_history.gpu, context_->gpu().index());
  gpu_history.nccl_time += context_->gpu().abort_time();
  context_.reset();
  return has_left;
}

void Worker::rejoin() {
  const std::lock_guard lock(mutex_);
  if (refusal_) throw Failure(*refusal_);
  if (context_ && !leave()) {
    refusal_.emplace(
        Failure::Kind::kSystem,
        "this worker cannot rejoin, since NCCL's abort did not end; let it exit, and it is replaced");
    throw Failure(*refusal_);
  }
  enter_generation();
}

RankInfo Worker::rank_info() const {
  const Context* context = current_.load();
  return context != nullptr ? context->topology().rank_info() : planned_;
}

int Worker::add_set(ProcessSets::Ranks ranks) {
  if (const std::lock_guard lock(mutex_); !context_ && !refusal_) {
    std::ranges::sort(ranks);
    settings_.process_sets.push_back(std::move(ranks));
    return static_cast<int>(settings_.process_sets.size());
  }
  return context().sets().add(std::move(ranks));
}

ProcessSets::Ranks Worker::planned_set(int id) const {
  const std::lock_guard lock(mutex_);
  ProcessSets::Ranks ranks;
  if (id == 0) {
    ranks.resize(planned_.size);
    std::iota(ranks.begin(), ranks.end(), 0);
  } else if (id > 0 && id <= std::ssize(settings_.process_sets) && !refusal_) {
    ranks = settings_.process_sets[id - 1];
    std::ranges::sort(ranks);
  }
  return ranks;
}

int Worker::set_size(int id) const {
  if (const Context* context = current_.load()) return context->sets().size(id);
  const ProcessSets::Ranks ranks = planned_set(id);
  return ranks.empty() ? -1 : static_cast<int>(ranks.size());
}

int Worker::set_position(int id) const {
  if (const Context* context = current_.load()) return context->sets().position(id);
  const ProcessSets::Ranks ranks = planned_set(id);
  const auto found = std::ranges::find(ranks, planned_.rank);
  return found == ranks.end() ? -1 : static_cast<int>(found - ranks.begin());
}

// Once a generation has ended there is nobody to share with, and a slow peer may still write into its heap.
std::shared_ptr<collectives::shm::Heap> Worker::heap() {
  Context* context = current_.load();
  const auto shared = context == nullptr ? nullptr : context->heap();
  return shared ? shared : outside_.open_heap();
}

}  // namespace roundel::runtime
