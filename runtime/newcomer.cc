#include "runtime/newcomer.h"

#include <algorithm>
#include <cstdio>
#include <numeric>

#include "runtime/engine/execution/reductions.h"
#include "runtime/support/environment.h"

namespace roundel::runtime {
namespace {

constexpr size_t kMostNamed = 4;

int number_in(const char* name) { return static_cast<int>(number_variable(name, 0)); }

}  // namespace

Newcomer::Newcomer(Context::Settings& settings, Timeline& timeline)
    : settings_(settings), timeline_(timeline), planned_{number_in("HOROVOD_RANK"),
                                                         number_in("HOROVOD_SIZE"),
                                                         number_in("HOROVOD_LOCAL_RANK"),
                                                         number_in("HOROVOD_LOCAL_SIZE"),
                                                         number_in("HOROVOD_CROSS_RANK"),
                                                         number_in("HOROVOD_CROSS_SIZE")} {
  settings_.sets.is_newcomer = true;
}

// As a member would, it takes an id that is free again.
int Newcomer::add_set(SetPlan::Ranks ranks) {
  std::vector<SetPlan::Ranks>& added = settings_.sets.added;
  const size_t place = std::ranges::find_if(added, &SetPlan::Ranks::empty) - added.begin();
  added.resize(std::max(added.size(), place + 1));
  added[place] = std::move(ranks);
  return static_cast<int>(settings_.sets.at_init.size() + place + 1);
}

void Newcomer::remove_set(int id) {
  if (id == 0 || set_size(id) < 0) refuse("there is no process set ", id, " that can be removed");
  SetPlan& plan = settings_.sets;
  const size_t place = id - 1;
  (place < plan.at_init.size() ? plan.at_init[place] : plan.added[place - plan.at_init.size()]).clear();
}

SetPlan::Ranks Newcomer::ranks_of(int id) const {
  const SetPlan& plan = settings_.sets;
  SetPlan::Ranks ranks(id == 0 ? planned_.size : 0);
  std::iota(ranks.begin(), ranks.end(), 0);
  if (const size_t place = id - 1; id > 0 && place < plan.at_init.size() + plan.added.size())
    ranks = place < plan.at_init.size() ? plan.at_init[place] : plan.added[place - plan.at_init.size()];
  std::ranges::sort(ranks);
  return ranks;
}

int Newcomer::set_size(int id) const {
  const SetPlan::Ranks ranks = ranks_of(id);
  return ranks.empty() ? -1 : static_cast<int>(ranks.size());
}

int Newcomer::set_position(int id) const {
  const SetPlan::Ranks ranks = ranks_of(id);
  const bool has_seats = id > 0 && id <= std::ssize(settings_.sets.at_init);
  const auto found = std::ranges::find(ranks, has_seats ? settings_.sets.wanted_seat : planned_.rank);
  return found == ranks.end() ? -1 : static_cast<int>(found - ranks.begin());
}

collectives::Layout Newcomer::layout_of(int id) const {
  const int position = set_position(id);
  if (position < 0)
    refuse("rank ", planned_.rank, " is in no process set ", id, "; only a set's members may use it");
  return {ranks_of(id), std::vector{set_size(id)}, position};
}

Context& Newcomer::context() {
  if (alone_) return *alone_;
  return alone_.emplace(Context::Settings{.fusion_threshold = settings_.fusion_threshold, .is_alone = true},
                        std::make_unique<SoloAgent>(), timeline_);
}

void Newcomer::adapt(Operation& operation, const collectives::Layout& layout) {
  Description& description = operation.description;
  if (operation.kind() > Kind::kAgreement) {
    refuse("a worker that joins a running job cannot run a ", name_of(operation.kind()),
           " before the state's sync; move it into the elastic function");
  }
  note_run_alone(description.name.empty() ? name_of(operation.kind()) : description.title());
  description.terms.root = 0;
  for (size_t i = 0; operation.kind() == Kind::kReducescatter && i < description.tensors.size(); ++i) {
    TensorType& type = description.tensors[i];
    const auto share = scattered_rows(type.shape[0], layout.size(), layout.me());
    operation.buffers[i].input += share.first * type.row_bytes();
    type.shape[0] = static_cast<int64_t>(share.count);
  }
  if (operation.kind() != Kind::kAlltoall) return;
  if (int64_t* received = std::exchange(operation.received_splits, nullptr))
    std::ranges::copy(operation.splits, received);
  operation.splits = {std::reduce(operation.splits.begin(), operation.splits.end())};
}

void Newcomer::note_run_alone(const std::string& title) {
  if (operations_++ < kMostNamed) first_titles_ += concat(first_titles_.empty() ? "" : ", ", title);
}

void Newcomer::conclude() {
  if (alone_) (void)alone_->leave_to_rejoin();
  if (operations_ == 0) return;
  const std::string more = operations_ > kMostNamed ? concat(" and ", operations_ - kMostNamed, " more") : "";
  std::fprintf(
      stderr,
      "roundel: this worker joins a running job, so it ran alone what comes before the elastic function: "
      "%s%s. Their results are not the first workers'; keep what matters in the state\n",
      first_titles_.c_str(), more.c_str());
  operations_ = 0;
}

}  // namespace roundel::runtime
