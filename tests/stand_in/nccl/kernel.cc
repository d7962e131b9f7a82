#include "tests/stand_in/nccl/kernel.h"

#include <cstring>
#include <deque>
#include <utility>

#include "tests/stand_in/breach.h"
#include "tests/stand_in/nccl/arithmetic.h"

namespace roundel::stand_in {
namespace {

using Kind = Call::Kind;
using Bytes = std::vector<std::byte>;

/// A call with its buffers where the host can reach them. A buffer that this rank does not use is empty.
struct Part {
  Call call;
  std::span<const std::byte> input;
  std::span<std::byte> output;
  std::vector<Bytes> received;  ///< By rank.
};

bool is_transfer(Kind kind) { return kind == Kind::kSend || kind == Kind::kReceive; }

Part reach(const Call& call, const ncclComm& communicator, Launch& launch) {
  const Kind kind = call.terms.kind;
  const size_t block = call.terms.count * size_of(call.terms.type);
  const bool is_root = call.terms.root == communicator.rank;
  size_t in = kind == Kind::kReducescatter ? block * communicator.size : block;
  size_t out = kind == Kind::kAllgather ? block * communicator.size : block;
  if (kind == Kind::kReceive || (kind == Kind::kBroadcast && !is_root)) in = 0;
  if (kind == Kind::kSend || (kind == Kind::kReduce && !is_root)) out = 0;

  const auto from = reinterpret_cast<uintptr_t>(call.from);
  const auto to = reinterpret_cast<uintptr_t>(call.to);
  if (in != 0 && out != 0 && from < to + out && to < from + in) {
    const size_t own = in == out ? 0 : block * communicator.rank;
    require(in < out ? from == to + own : to == from + own, "a call's buffers overlap, but not as in place");
  }
  Machine::get().counts.nccl_bytes += out;
  return {call,
          {in == 0 ? nullptr : launch.read(call.from, in), in},
          {out == 0 ? nullptr : launch.write(call.to, out), out},
          std::vector<Bytes>(communicator.size)};
}

class Kernel {
 public:
  Kernel(ncclComm& communicator, std::vector<Part> parts)
      : communicator_(communicator), parts_(std::move(parts)), lines_(communicator.size) {}

  void run() {
    const int number = ++communicator_.kernels_run;
    for (Part& part : parts_) address(part);
    const bool whole = exchange(fault_at(std::to_string(number)));
    for (Part& part : parts_) {
      if (whole) {
        finish(part, number);
      } else {
        std::ranges::fill(part.output, std::byte{0x5a});
      }
    }
  }

 private:
  struct Expected {
    Call::Terms terms;
    Bytes* payload;
  };
  /// The traffic with one rank. Each message is its call's terms and then a payload.
  struct Line {
    Bytes out;
    size_t sent = 0;
    std::deque<Expected> in;
    Call::Terms arriving{};
    size_t received = 0;
  };

  // In a collective every rank hears from every other, so that all terms are compared.
  void address(Part& part) {
    Call::Terms terms = part.call.terms;
    const Kind kind = terms.kind;
    const size_t block = terms.count * size_of(terms.type);
    const int me = communicator_.rank;
    if (is_transfer(kind)) terms.kind = Kind::kSend;
    if (!is_transfer(kind)) terms.group_size = parts_.size();
    for (int rank = 0; rank < communicator_.size; ++rank) {
      if (is_transfer(kind) && rank != part.call.peer) continue;
      Line& line = lines_[rank];
      if (kind != Kind::kReceive) {
        auto payload = kind == Kind::kReducescatter ? part.input.subspan(rank * block, block) : part.input;
        if (kind == Kind::kReduce && rank != terms.root) payload = {};
        const auto head = std::as_bytes(std::span(&terms, 1));
        line.out.insert(line.out.end(), head.begin(), head.end());
        line.out.insert(line.out.end(), payload.begin(), payload.end());
      }
      if (kind == Kind::kSend) continue;
      const bool silent =
          (kind == Kind::kBroadcast && rank != terms.root) || (kind == Kind::kReduce && me != terms.root);
      part.received[rank].resize(silent ? 0 : block);
      line.in.push_back({terms, &part.received[rank]});
    }
  }

  bool take_from(int rank) {
    Line& line = lines_[rank];
    if (line.in.empty()) return false;
    const auto& [terms, payload] = line.in.front();
    const bool in_head = line.received < sizeof terms;
    const size_t got = communicator_.meeting->receive(
        rank, in_head ? std::as_writable_bytes(std::span(&line.arriving, 1)).subspan(line.received)
                      : std::span(*payload).subspan(line.received - sizeof terms));
    line.received += got;
    require(line.received < sizeof terms || line.arriving == terms, "rank ", rank,
            " made another call than rank ", communicator_.rank,
            ": they differ in kind, count, type, operator, root, grouping or order");
    if (line.received == sizeof terms + payload->size()) {
      line.in.pop_front();
      line.received = 0;
    }
    return got != 0;
  }

  /// Returns false if it was aborted.
  bool exchange(bool hangs) {
    const bool is_told = (communicator_.rank + std::stoi(setting("STAND_IN_SEED", "0"))) % 2 == 0;
    for (int idle = 0; !communicator_.aborted; ++idle) {
      bool waiting = hangs;
      for (int rank = 0; rank < communicator_.size && !hangs; ++rank) {
        Line& line = lines_[rank];
        // Before the look at the pipe, since a rank may do its part and then leave.
        const bool gone = idle % 16 == 15 && communicator_.meeting->is_gone(rank);
        const size_t sent = communicator_.meeting->send(rank, std::span(line.out).subspan(line.sent));
        line.sent += sent;
        const bool moved = take_from(rank) || sent != 0;
        const bool unfinished = line.sent != line.out.size() || !line.in.empty();
        if (gone && !moved && unfinished && is_told) communicator_.error = ncclRemoteError;
        if (moved) idle = -1;
        waiting = waiting || unfinished;
      }
      if (!waiting) return true;
      if (idle >= 0) std::this_thread::sleep_for(std::chrono::microseconds(std::min(idle * 20, 2000)));
    }
    return false;
  }

  void finish(Part& part, int number) const {
    const Call::Terms& terms = part.call.terms;
    if (part.output.empty()) return;
    if (terms.kind == Kind::kBroadcast || terms.kind == Kind::kAllgather || terms.kind == Kind::kReceive) {
      std::byte* to = part.output.data();
      for (const Bytes& bytes : part.received) to = std::ranges::copy(bytes, to).out;
      return;
    }
    std::vector<const std::byte*> sources;
    sources.reserve(part.received.size());
    for (const Bytes& bytes : part.received) sources.push_back(bytes.data());
    const size_t first = number + std::stoull(setting("STAND_IN_SEED", "0"));
    reduce(terms.type, terms.op, sources, first, terms.count, part.output.data());
  }

  ncclComm& communicator_;
  std::vector<Part> parts_;
  std::vector<Line> lines_;
};

/// Kernels of two communicators that may run at once can wait for each other across ranks.
void require_one_order(const Launch& launch) {
  static std::optional<Moment> previous;
  require(!previous || launch.stream()->past.has(*previous), "two calls of NCCL on one GPU have no order");
  previous = launch.moment();
}

}  // namespace

void launch_group(ncclComm& communicator) {
  Launch launch(communicator.stream, "NCCL", true);
  require(communicator.blocking || launch.stream()->priority < 0,
          "NCCL runs on a stream of ordinary priority");
  require_one_order(launch);
  std::vector<Part> parts;
  for (const Call& call : std::exchange(communicator.group, {}))
    parts.push_back(reach(call, communicator, launch));
  ++communicator.pending_kernels;
  ++Machine::get().pending_collectives;
  launch.run([&communicator, parts = std::move(parts)] {
    Kernel(communicator, parts).run();
    --Machine::get().pending_collectives;
    --communicator.pending_kernels;
  });
}

}  // namespace roundel::stand_in
