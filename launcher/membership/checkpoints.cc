#include "launcher/membership/checkpoints.h"

#include <algorithm>
#include <utility>

#include "common/concat.h"

namespace roundel::launcher {
namespace {

// A full disk is full for all.
constexpr size_t kMostWriters = 3;
constexpr uint32_t kMostRepeats = 3;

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
  if (is_saving()) conclude("the job was killed first");
}

void Checkpoints::request(bool& wish) {
  if (!policy_.has_checkpoints) return;
  wish = true;
  if (!is_saving()) begin();
}

void Checkpoints::reset() {
  is_last_ = is_for_user_ = has_told_of_wait_ = false;
  tried_.clear();
  first_error_.clear();
  began_ = step_.now;
}

void Checkpoints::begin() {
  reset();
  wants_any_ = false;
  is_last_ = std::exchange(wants_last_, false);
  is_for_user_ = std::exchange(user_waits_, false);
  if (!slots_.keeps_ranks) return ask_next();
  if (std::ranges::all_of(find_holders(), [this](WorkerId id) { return is_on_disk(id); }))
    return conclude("");
  tally_ = Tally();
  ask_all();
}

std::vector<WorkerId> Checkpoints::find_holders() const {
  std::vector<WorkerId> holders = slots_.running();
  std::erase_if(holders, [this](WorkerId id) { return !slots_[id].holds_commit; });
  return holders;
}

bool Checkpoints::is_on_disk(WorkerId id) const {
  const WorkerState& holder = slots_[id];
  return !is_for_user_ && holder.standing == Standing::kWaiting && newest_ >= holder.progress.commit.sequence;
}

void Checkpoints::ask_next() {
  std::vector<WorkerId> holders = find_holders();
  std::erase_if(holders, [this](WorkerId id) { return tried_.contains(id); });
  if (holders.empty() || tried_.size() == kMostWriters) return conclude(first_error_);
  // What a member holds is not known, but it has voted for all that one who waits may hold.
  const WorkerId best = std::ranges::max(holders, {}, [this](WorkerId id) {
    const WorkerState& worker = slots_[id];
    const bool is_on_new_host = std::ranges::count(tried_, id.host, &WorkerId::host) == 0;
    return std::tuple(is_on_new_host,
                      worker.standing == Standing::kWaiting ? worker.progress.commit : Commit{},
                      -int64_t{worker.rank});
  });
  is_on_disk(best) ? conclude("") : ask(best);
}

void Checkpoints::ask_all() {
  for (const WorkerId id : find_holders()) ask(id);
}

void Checkpoints::ask(WorkerId id) {
  writers_[id] = slots_[id].batch;
  tried_.insert(id);
  step_.emit(action::Save{id, is_last_ ? action::Save::Kind::kLast : action::Save::Kind::kNow});
}

void Checkpoints::on_saved(const event::Saved& saved) {
  const bool has_written = saved.error.empty();
  if (has_written && (saved.part_count == 0 || parts_.add(saved))) {
    note_on_disk(saved.sequence);
    if (tally_) tally_->whole = std::max(tally_->whole.value_or(0), saved.sequence);
  }
  if (!saved.was_asked || writers_.erase(saved.worker) == 0) return;
  const std::string name = slots_.name_of(saved.worker);
  if (!has_written && first_error_.empty()) first_error_ = concat(name, " could not write it: ", saved.error);
  if (!tally_)
    return has_written ? succeed(concat(name, " has written the checkpoint of commit ", saved.sequence))
                       : ask_next();
  if (has_written) {
    tally_->lowest = std::min(tally_->lowest.value_or(UINT64_MAX), saved.sequence);
    tally_->highest = std::max(tally_->highest.value_or(0), saved.sequence);
  }
  if (writers_.empty()) end_round(++tally_->rounds <= kMostRepeats && !find_holders().empty());
}

// Ranks that were asked on either side of a vote have written different commits.
void Checkpoints::end_round(bool may_ask_again) {
  const Tally tally = tally_.value_or(Tally());
  if (tally.whole && tally.whole >= (may_ask_again ? tally.highest : tally.lowest))
    return succeed(concat("the workers have written the checkpoint of commit ", *tally.whole));
  if (may_ask_again) return ask_all();
  given_up_on_ = std::max(given_up_on_, tally.highest);
  const std::string missing = tally.highest ? parts_.describe_missing(*tally.highest) : "";
  const std::string cause = first_error_.empty() ? "no worker holds more" : first_error_;
  conclude(missing.empty() ? cause : concat(missing, "; ", cause));
}

void Checkpoints::on_closing(const event::Closing& closing, bool is_ending) {
  slots_[closing.worker].holds_commit = false;
  // The request that is on its way is its answer.
  if (writers_.contains(closing.worker))
    return newest_ >= closing.sequence && !is_for_user_ ? conclude("") : void();
  const bool is_needed = !is_saving() && newest_ < closing.sequence &&
                         (is_ending || !slots_.has_holder_besides([](WorkerId /*id*/) { return false; }));
  if (!is_needed) return step_.emit(action::Save{closing.worker, action::Save::Kind::kNoNeed});
  is_last_ = is_for_user_ = false;
  began_ = step_.now;
  ask(closing.worker);
}

void Checkpoints::on_part_closing(const event::Closing& closing, bool is_troubled) {
  const bool has_held = std::exchange(slots_[closing.worker].holds_commit, false);
  const bool is_whole = newest_ >= closing.sequence;
  closed_ = closing.sequence;
  if (!writers_.contains(closing.worker))
    step_.emit(action::Save{closing.worker, action::Save::Kind::kNoNeed});
  if (is_troubled && has_held && !is_whole && !is_saving() && given_up_on_ < closing.sequence) {
    reset();
    tally_ = Tally{.highest = closing.sequence};
    return end_round(!find_holders().empty());
  }
  if (!tally_ || !has_held) return;
  tally_->highest = std::max(tally_->highest.value_or(0), closing.sequence);
  if (is_whole) tally_->whole = std::max(tally_->whole, newest_);
}

void Checkpoints::on_fallback(uint64_t sequence) {
  newest_ = sequence;
  saved_before_waiting_ = given_up_on_ = closed_ = std::nullopt;
  parts_.forget_after(sequence);
}

void Checkpoints::review() {
  // All must answer, so it is enough to look at one at a time.
  while (is_saving()) {
    const auto [writer, batch] = *writers_.begin();
    if (slots_.find_running(writer) != nullptr && slots_[writer].batch == batch) break;
    on_saved({writer, 0, "it has ended", true});
  }
  if (!is_saving()) return;
  const int64_t patience = whole_seconds(policy_.patience);
  if (step_.now - began_ > policy_.patience) {
    first_error_ = concat(name_writers(), writers_.size() == 1 ? " has" : " have", " not written it in ",
                          patience, " s");
    return tally_ ? end_round(false) : conclude(first_error_);
  }
  if (is_last_ && step_.now - began_ >= std::chrono::seconds(1) && !std::exchange(has_told_of_wait_, true)) {
    step_.emit(action::Note{concat("waiting up to ", patience, " s for ", name_writers(),
                                   " to write the last checkpoint; Ctrl-C kills the job without it")});
  }
}

std::string Checkpoints::name_writers() const {
  return slots_.name_of(writers_.begin()->first) +
         (writers_.size() == 1 ? "" : concat(" and ", writers_.size() - 1, " more"));
}

void Checkpoints::succeed(const std::string& text) {
  step_.emit(action::Note{text});
  if (std::exchange(is_for_user_, false)) step_.emit(action::AnswerCheckpoint{text});
  conclude("");
}

void Checkpoints::conclude(const std::string& error) {
  writers_.clear();
  tally_.reset();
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
