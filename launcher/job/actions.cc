// The part of Job that carries out Membership's actions.
#include <algorithm>

#include "common/concat.h"
#include "common/failure.h"
#include "launcher/hosts/placement.h"
#include "launcher/job/job.h"

namespace roundel::launcher {

void Job::relay_input(uint32_t host) {
  transcript_.expect_prompts(options_.stdin_rank);
  input_.emplace(loop_, [this, host, typed = ::isatty(STDIN_FILENO) != 0](const std::string& chunk) {
    if (chunk.empty()) transcript_.expect_prompts(std::nullopt);
    if (typed && chunk.ends_with('\n')) transcript_.note_echo();
    fleet_.send(host, Orders::input(chunk));
  });
}

void Job::open_log_files(uint32_t highest_tag) {
  try {
    log_files_.extend(highest_tag + 1);
  } catch (const Failure& failure) {
    if (!started_) throw;
    log(concat(failure.what(), "; the job goes on without it"), LogLevel::kError);
  }
}

void Job::begin(Generation generation) {
  generation_ = generation;
  stalls_.reset();
  ids_.begin(generation);
  monitor_.begin(generation);
}

void Job::note_ring(const std::vector<Host>& hosts) {
  size_ = count_slots(hosts);
  stalls_.place(hosts);
}

void Job::perform(const action::Start& start) {
  log(started_ ? "starting more workers" : "every host is ready; starting the workers");
  stalls_.resume();
  if (!start.as_newcomers) note_ring(orders_.hosts_of(start.plan));
  std::optional<WorkerId> reader;
  uint32_t highest_tag = 0;
  for (const auto& [worker, tag] : start.tags) {
    highest_tag = std::max(highest_tag, tag);
    if (!started_ && tag == options_.stdin_rank) reader = worker;
  }
  open_log_files(highest_tag);
  started_ = true;
  for (auto& [host, order] : orders_.start(start, cores_, reader)) {
    if (!addresses_[host].is_probed) guessed_interfaces_[host] = addresses_[host].best_interface();
    fleet_.send(host, std::move(order));
  }
  if (reader) relay_input(reader->host);
}

void Job::perform(const action::Form& form) {
  log(concat("formed generation ", form.generation.epoch, '.', form.generation.counter));
  if (recruiter_) note_ring(orders_.hosts_of(form.ring));
  begin(form.generation);
  fleet_.broadcast(orders_.formation(form));
}

void Job::perform(const action::Note& note) {
  log(note.text, LogLevel::kWarning);
  monitor_.note(note);
}

void Job::perform(const action::Change& change) { fleet_.broadcast(Orders::change(change)); }

void Job::perform(const action::Dismiss& dismiss) {
  fleet_.send(dismiss.worker.host, Orders::dismiss(dismiss));
}

// Later, since the host's last link may be what has led to this.
void Job::perform(const action::Connect& connect) {
  loop_.post([this, host = connect.host] {
    if (!finished_ && !elapsed_) fleet_.connect(host, routes_[host]);
  });
}

void Job::perform(const action::Release& release) {
  forget(release.host);
  fleet_.send(release.host, Orders::finish());
}

void Job::forget(uint32_t host) {
  prepared_hosts_.erase(host);
  if (recruiter_) recruiter_->forget(host);
  if (succession_) succession_->forget(host, now());
}

void Job::perform(const action::Refuse& refuse) {
  set_joining(refuse.worker, false);
  fleet_.send(refuse.worker.host, Orders::refuse(refuse));
}

void Job::perform(const action::Abort& abort) {
  stalls_.reset();
  fleet_.broadcast(Orders::abort(abort));
}

void Job::perform(const action::Stop& stop) {
  stalls_.pause();
  log(concat("stopping the workers with ", signal_name(stop.signal)));
  for (uint32_t host = 0; host < fleet_.size(); ++host) fleet_.send(host, Orders::stop(host, stop));
}

void Job::perform(const action::Drop& drop) {
  log(concat("lost ", name(drop.host)));
  forget(drop.host);
  fleet_.release(drop.host);
}

void Job::perform(const action::Finish& /*finish*/) {
  finished_ = true;
  for (uint32_t host = 0; host < fleet_.size(); ++host) {
    // A pod must hear the verdict even if it has run nothing.
    const bool listens = options_.runs_in_pods() && !succession_ && fleet_.is_connected(host);
    if (listens || (started_ && prepared_hosts_.contains(host))) {
      fleet_.send(host, Orders::finish(&membership_.verdict()));
    } else {
      fleet_.release(host);
    }
  }
  if (fleet_.is_all_gone()) loop_.post([this] { conclude(); });
}

}  // namespace roundel::launcher
