#include "runtime/worker.h"

#include <algorithm>

#include "runtime/agent/control_channel.h"
#include "runtime/support/environment.h"

namespace roundel::runtime {
namespace {

// A later init of the same process is a veteran's, which the others wait for.
std::atomic<bool> has_been_member = false;

std::string role() { return number_variable("ROUNDEL_ALONE", 0) == 0 ? variable("ROUNDEL_ROLE") : ""; }

}  // namespace

Worker::Worker(Context::Settings settings) : is_elastic_(!role().empty()), settings_(std::move(settings)) {
  settings_.is_elastic = is_elastic_;
  if (is_elastic_) settings_.sets.wanted_seat = static_cast<int>(number_variable("ROUNDEL_TAG", 0));
  // Horovod needs DYNAMIC before a program may start the timeline itself.
  if (const std::string path = variable("HOROVOD_TIMELINE"); !path.empty() && path != "DYNAMIC")
    timeline_.start(path, number_variable("HOROVOD_TIMELINE_MARK_CYCLES", 0) != 0);
  const bool is_newcomer = role() == "newcomer" && !has_been_member;
  if (!is_newcomer && enter_generation(Stage::kAnyCall)) return;
  planned_ = newcomer_.emplace(settings_, timeline_).planned();
  if (!is_newcomer) newcomer_->too_early_at = Stage::kAnyCall;
}

Context& Worker::admit(Stage stage) {
  const std::lock_guard lock(mutex_);
  if (refusal_) throw Failure(*refusal_);
  if (context_) return *context_;
  Newcomer& newcomer = newcomer_.value();
  if (newcomer.too_early_at >= stage || !enter_generation(stage)) {
    newcomer.too_early_at = std::max(newcomer.too_early_at, std::optional(stage));
    return newcomer.context();
  }
  was_misplaced_ = context_->topology().rank_info() != planned_;
  newcomer.conclude();
  return *context_;
}

Stage Worker::stage_of_sync() const {
  if (!progress.keeps_state) return Stage::kAnyCall;
  return ControlChannel::get().is_training() ? Stage::kElasticFunction : Stage::kStateSync;
}

// Returns false if it is too early.
bool Worker::enter_generation(Stage stage) {
  Progress brought = progress;
  brought.stage = stage;
  try {
    while (!context_) {
      std::unique_ptr<Agent> agent = rendezvous(brought);
      has_been_member = true;
      try {
        context_ = std::make_unique<Context>(settings_, std::move(agent), timeline_);
      } catch (const Failure& failure) {
        // The generation has ended before it was set up.
        if (!is_elastic_ || failure.kind() != Failure::Kind::kAborted) throw;
      }
    }
  } catch (const TooEarly&) {
    return false;
  } catch (const Failure& failure) {
    refusal_ = failure;
    throw;
  }
  current_.store(context_.get(), std::memory_order_release);
  return true;
}

// Returns false if the GPU is stuck.
bool Worker::leave() {
  planned_ = context_->topology().rank_info();
  settings_.sets.inherited = context_->sets().export_sets();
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
  if (current_.load() == nullptr) return (void)context_for_sync();
  const std::lock_guard lock(mutex_);
  if (!leave()) {
    refusal_.emplace(
        Failure::Kind::kSystem,
        "this worker cannot rejoin, since NCCL's abort did not end; let it exit, and it is replaced");
    throw Failure(*refusal_);
  }
  if (!enter_generation(stage_of_sync())) throw Failure(refusal_.emplace(TooEarly()));
}

RankInfo Worker::rank_info() const {
  const Context* context = current_.load();
  return context != nullptr ? context->topology().rank_info() : planned_;
}

bool Worker::was_dismissed() const {
  const std::lock_guard lock(mutex_);
  return refusal_ && refusal_->kind() == Failure::Kind::kDismissed;
}

bool Worker::is_between_generations() const {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  return !lock || !context_ || context_->abort_state().ended();
}

int Worker::add_set(ProcessSets::Ranks ranks) {
  int id = 0;
  if (with_newcomer([&](Newcomer& newcomer) { id = newcomer.add_set(ranks); })) return id;
  return context().sets().add(std::move(ranks));
}

void Worker::remove_set(int id) {
  if (!with_newcomer([&](Newcomer& newcomer) { newcomer.remove_set(id); })) context().sets().remove(id);
}

std::shared_ptr<Engine> Worker::group(int id) const {
  const Context* context = current_.load();
  return context == nullptr ? nullptr : context->groups().find(id);
}

int Worker::set_size(int id) const {
  if (const auto engine = group(id)) return engine->layout().size();
  if (const Context* context = current_.load()) return context->sets().size(id);
  int size = id == 0 ? planned_.size : -1;
  with_newcomer([&](const Newcomer& newcomer) { size = newcomer.set_size(id); });
  return size;
}

int Worker::set_position(int id) const {
  if (const auto engine = group(id)) return engine->position();
  if (const Context* context = current_.load()) return context->sets().position(id);
  int position = id == 0 ? planned_.rank : -1;
  with_newcomer([&](const Newcomer& newcomer) { position = newcomer.set_position(id); });
  return position;
}

// Once a generation has ended there is nobody to share with, and a slow peer may still write into its heap.
std::shared_ptr<collectives::shm::Heap> Worker::heap() {
  Context* context = current_.load();
  const auto shared = context == nullptr ? nullptr : context->heap();
  return shared ? shared : outside_.open_heap();
}

}  // namespace roundel::runtime
