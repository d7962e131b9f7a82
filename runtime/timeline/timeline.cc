#include "runtime/timeline/timeline.h"

#include <algorithm>
#include <climits>
#include <cstdio>

#include "common/concat.h"

namespace roundel::runtime {
namespace {

std::string upper_case(std::string text) {
  for (char& c : text) c = static_cast<char>(c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c);
  return text;
}

std::string metadata(int track, std::string_view name, const std::string& arguments) {
  return concat(R"({"ph":"M","pid":)", track, R"(,"name":")", name, R"(","args":{)", arguments, "}}");
}

std::string track_name(const Description& description, size_t index) {
  std::string name = name_of(description.terms.kind);
  if (description.terms.kind == Kind::kJoin) return name;
  name +=
      description.name.empty() ? concat(".noname.", description.ordinal()) : concat('.', description.name);
  if (description.tensors.size() > 1) name += concat('_', index + 1, "of", description.tensors.size());
  return name;
}

std::string arguments_for(const TensorType& type) {
  return concat(R"(,"args":{"dtype":")", name_of(type.element), R"(","shape":")", type.shape_text(), "\"}");
}

std::string phase_name(Trace::Phase phase, bool over_tcp, const std::string& kind) {
  switch (phase) {
    case Trace::Phase::kAllocate: return "ALLOCATE_OUTPUT";
    case Trace::Phase::kCopyIn: return "MEMCPY_IN_FUSION_BUFFER";
    case Trace::Phase::kCopyOut: return "MEMCPY_OUT_FUSION_BUFFER";
    case Trace::Phase::kNccl: return concat("NCCL_", kind);
    default: return concat(over_tcp ? "TCP_" : "SHM_", kind);
  }
}

}  // namespace

void Timeline::start(const std::string& path, bool mark_cycles) {
  const std::lock_guard lock(mutex_);
  if (is_writer_ && (!file_ || path != path_)) open(path, false);
  path_ = path;
  mark_cycles_ = mark_cycles;
}

void Timeline::stop() {
  const std::lock_guard lock(mutex_);
  path_.clear();
  close();
}

void Timeline::set_is_writer(bool is_writer, bool appends) {
  const std::lock_guard lock(mutex_);
  is_writer_ = is_writer;
  if (!is_writer) return close();
  try {
    if (!file_ && !path_.empty()) open(path_, appends);
  } catch (const Failure& failure) {
    if (!appends) throw;
    give_up(failure);
  }
}

void Timeline::open(const std::string& path, bool appends) {
  constexpr std::string_view kStart = R"("start_time_since_epoch_in_micros":)";
  TraceFile file(path, appends);
  const int64_t now = std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
  int64_t start = now;
  if (const size_t at = file.beginning().find(kStart); at != std::string::npos) {
    start = std::strtoll(file.beginning().c_str() + at + kStart.size(), nullptr, 10);
  } else {
    file.add(metadata(0, "process_name", concat(R"("name":"roundel",)", kStart, now)));
  }
  // The file has more bytes than tracks.
  last_track_ = static_cast<int>(file.size() % (INT_MAX / 2));
  file.flush();
  file_ = std::move(file);
  began_ = Clock::now() - std::chrono::microseconds(now - start);
  tracks_.clear();
  busy_until_.clear();
  recording_ = true;
}

void Timeline::close() {
  recording_ = false;
  file_.reset();
}

void Timeline::give_up(const Failure& failure) {
  std::fprintf(stderr, "roundel: %s; the timeline ends here\n", failure.what());
  path_.clear();
  close();
}

void Timeline::record(const Trace& trace) {
  const std::lock_guard lock(mutex_);
  if (!file_) return;
  if (mark_cycles_ && trace.opens_round) add_event(0, 'i', "CYCLE_START", trace.opened, R"(,"s":"g")");
  for (size_t position = 0; position < trace.operations.size(); ++position) {
    if (trace.operations[position] == nullptr) continue;
    const Operation& operation = *trace.operations[position];
    if (operation.kind() == Kind::kAgreement || operation.failure) continue;
    for (size_t index = 0; index < std::max<size_t>(1, operation.buffers.size()); ++index)
      record_tensor(trace, position, index);
  }
  flush();
}

void Timeline::record_transfer(const Operation& operation) {
  const std::lock_guard lock(mutex_);
  if (!file_) return;
  const bool sends = operation.kind() == Kind::kSend;
  const int track =
      track_for(concat(sends ? "send to rank " : "receive from rank ", operation.envelope.peer), true);
  const std::string kind = upper_case(name_of(operation.kind()));
  const Clock::time_point now = Clock::now();
  add_event(track, 'B', kind, std::max(std::exchange(busy_until_[track], now), operation.submitted));
  add_event(track, 'E', kind, now, arguments_for(operation.description.tensors[0]));
  flush();
}

void Timeline::flush() {
  try {
    file_->flush();
  } catch (const Failure& failure) {
    give_up(failure);
  }
}

int Timeline::track_for(const std::string& name, bool recurs) {
  if (const auto known = tracks_.find(name); known != tracks_.end()) return known->second;
  const int track = ++last_track_;
  if (recurs) tracks_.emplace(name, track);
  file_->add(metadata(track, "process_name", concat(R"("name":)", json_string(name))));
  file_->add(metadata(track, "process_sort_index", concat(R"("sort_index":)", track)));
  return track;
}

void Timeline::record_tensor(const Trace& trace, size_t position, size_t index) {
  const Operation& operation = *trace.operations[position];
  const Description& description = operation.description;
  // A group's unnamed operations share one track.
  const bool is_groups = !trace.group.empty() && description.name.empty();
  const bool recurs = is_groups || !description.name.empty() || operation.kind() == Kind::kJoin;
  const int track = track_for(is_groups ? "group " + trace.group : track_name(description, index), recurs);
  const std::string kind =
      description.terms.op == ReduceOp::kAdasum ? "ADASUM" : upper_case(name_of(operation.kind()));

  // Another rank may reuse a name before this one has finished with it, but spans on a track must not
  // overlap.
  const Clock::time_point free = recurs ? busy_until_[track] : Clock::time_point();
  const Clock::time_point agreed = std::max(free, trace.agreed);
  std::vector<std::pair<Clock::time_point, int>> ready;
  for (size_t member = 0; member < trace.ranks.size(); ++member) {
    const std::chrono::nanoseconds waited(trace.waited[member * trace.operations.size() + position]);
    ready.emplace_back(std::max(free, trace.agreed - waited), trace.ranks[member]);
  }
  std::sort(ready.begin(), ready.end());
  add_event(track, 'B', "NEGOTIATE_" + kind, ready.front().first);
  for (const auto& [time, rank] : ready) add_event(track, 'X', concat(rank), time, R"(,"dur":0)");
  add_event(track, 'E', "NEGOTIATE_" + kind, agreed);

  add_event(track, 'B', kind, agreed);
  Clock::time_point end = agreed;
  const auto add_span = [&](const std::string& name, Clock::time_point from, Clock::time_point to) {
    add_event(track, 'B', name, std::max(end, from));
    end = std::max(end, to);
    add_event(track, 'E', name, end);
  };
  if (const auto spans = trace.spans.find({&operation, index}); spans != trace.spans.end()) {
    add_span("QUEUE", agreed, spans->second.front().begin);
    for (const Trace::Span& span : spans->second)
      add_span(phase_name(span.phase, trace.over_tcp, kind), span.begin, span.end);
  }
  std::string arguments;
  if (index < description.tensors.size()) {
    TensorType type = description.tensors[index];
    if (leaves_rows_open(operation.kind())) type.shape[0] = operation.buffers[index].rows;
    arguments = arguments_for(type);
  }
  add_event(track, 'E', kind, end, arguments);
  if (recurs) busy_until_[track] = end;
}

void Timeline::add_event(int track, char type, std::string_view name, Clock::time_point time,
                         std::string_view more) {
  const int64_t nanoseconds = std::chrono::nanoseconds(std::max(time, began_) - began_).count();
  const std::string fraction = concat(1000 + nanoseconds % 1000).substr(1);
  file_->add(concat(R"({"ph":")", type, R"(","pid":)", track, R"(,"tid":)", track, R"(,"name":")", name,
                    R"(","ts":)", nanoseconds / 1000, '.', fraction, more, '}'));
}

}  // namespace roundel::runtime
