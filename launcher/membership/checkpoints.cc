#include "launcher/membership/checkpoints.h"

#include <algorithm>
#include <utility>

#include "common/concat.h"

namespace roundel::launcher {
namespace {

// A full disk is full for all.
constexpr size_t kMostWriters = 3;

}  // namespace

void Checkpoints::save_before_waiting(uint64_t sequence) {
  if (std::exchange(saved_before_waiting_, sequence) != sequence && newest_ < sequence) request(wants_any_);
}

void Checkpoints::save_for_user() {
  if (policy_.has_checkpoints) return request(user_waits_);
  step_.emit(
      action::AnswerCheckpoint{"the job has nowhere to write one; start it with --checkpoint-dir", true});
}

void Checkpoints::cancel() {
  wants_any_ = wants_last_ = false;
  if (writer_) conclude("the job was killed first");
}

void Checkpoints::request(bool& wish) {
  if (!policy_.has_checkpoints) return;
  wish = true;
  if (!writer_) begin();
}

void Checkpoints::begin() {
  wants_any_ = false;
  is_last_ = std::exchange(wants_last_, false);
  is_for_user_ = std::exchange(user_waits_, false);
  tried_.clear();
  first_error_.clear();
  began_ = step_.now;
  has_told_of_wait_ = false;
  ask_next();
}

void Checkpoints::ask_next() {
  writer_.reset();
  std::vector<WorkerId> holders = slots_.running();
  std::erase_if(holders, [this](WorkerId id) { return !slots_[id].holds_commit || tried_.contains(id); });
  if (holders.empty() || tried_.size() == kMostWriters) return conclude(first_error_);
  // What a member holds is not known, but it has voted for all that one who waits may hold.
  const WorkerId best = std::ranges::max(holders, {}, [this](WorkerId id) {
    const WorkerState& worker = slots_[id];
    const bool is_on_new_host = std::ranges::count(tried_, id.host, &WorkerId::host) == 0;
    return std::tuple(is_on_new_host,
                      worker.standing == Standing::kWaiting ? worker.progress.commit : Commit{},
                      -int64_t{worker.rank});
  });
  const WorkerState& holder = slots_[best];
  if (!is_for_user_ && holder.standing == Standing::kWaiting && newest_ >= holder.progress.commit.sequence)
    return conclude("");
  ask(best);
}

void Checkpoints::ask(WorkerId id) {
  writer_ = id;
  tried_.insert(id);
  step_.emit(action::Save{id, is_last_ ? action::Save::Kind::kLast : action::Save::Kind::kNow});
}

void Checkpoints::on_saved(const event::Saved& saved) {
  if (saved.error.empty()) note_on_disk(saved.sequence);
  if (!saved.was_asked || saved.worker != writer_) return;
  if (saved.error.empty()) {
    const std::string text =
        concat(slots_.name_of(saved.worker), " has written the checkpoint of commit ", saved.sequence);
    step_.emit(action::Note{text});
    if (std::exchange(is_for_user_, false)) step_.emit(action::AnswerCheckpoint{text});
    return conclude("");
  }
  if (first_error_.empty())
    first_error_ = concat(slots_.name_of(saved.worker), " could not write it: ", saved.error);
  ask_next();
}

void Checkpoints::on_closing(const event::Closing& closing, bool is_ending) {
  slots_[closing.worker].holds_commit = false;
  // The request that is on its way is its answer.
  if (closing.worker == writer_) return newest_ >= closing.sequence && !is_for_user_ ? conclude("") : void();
  const bool is_needed = !writer_ && newest_ < closing.sequence &&
                         (is_ending || !slots_.has_holder_besides([](WorkerId /*id*/) { return false; }));
  if (!is_needed) return step_.emit(action::Save{closing.worker, action::Save::Kind::kNoNeed});
  is_last_ = is_for_user_ = false;
  began_ = step_.now;
  ask(closing.worker);
}

void Checkpoints::review() {
  if (!writer_) return;
  const WorkerId writer = *writer_;
  if (slots_.find_running(writer) == nullptr) return on_saved({writer, 0, "it has ended", true});
  const int64_t patience = whole_seconds(policy_.patience);
  if (step_.now - began_ > policy_.patience)
    return conclude(concat(slots_.name_of(writer), " has not written it in ", patience, " s"));
  if (is_last_ && step_.now - began_ >= std::chrono::seconds(1) && !std::exchange(has_told_of_wait_, true)) {
    step_.emit(action::Note{concat("waiting up to ", patience, " s for ", slots_.name_of(writer),
                                   " to write the last checkpoint; Ctrl-C kills the job without it")});
  }
}

void Checkpoints::conclude(const std::string& error) {
  writer_.reset();
  if (!error.empty()) step_.emit(action::Note{"the newest commit is not on disk: " + error});
  if (std::exchange(is_for_user_, false))
    step_.emit(action::AnswerCheckpoint{error.empty() ? "no worker holds a commit yet" : error, true});
  if (wants_any_ || wants_last_ || user_waits_) begin();
}

void Checkpoints::warn_if_stateless() {
  if (!policy_.has_checkpoints || slots_.stage >= Stage::kStateSync || std::exchange(has_warned_, true))
    return;
  step_.emit(action::Note{
      "--checkpoint-dir has had no effect, since the program has not used an elastic state; keep "
      "what is to be saved in one, such as hvd.elastic.TorchState"});
}

}  // namespace roundel::launcher
