#include "bench/simulator/alltoall.h"

#include "bench/simulator/value.h"

namespace roundel::simulator {

BetweenHosts& Alltoall::streams(int member) {
  if (const auto found = streams_.find(member); found != streams_.end()) return found->second;
  const Member where(layout_, member);
  std::vector<uint64_t>& table = tables_[where.host];
  for (int local = table.empty() ? 0 : where.local_size(); local < where.local_size(); ++local) {
    const int each = layout_.leader(where.host) + local;
    for (int other = 0; other < layout_.size(); ++other) table.push_back(lengths_(each, other));
    for (int other = 0; other < layout_.size(); ++other) table.push_back(lengths_(other, each));
  }
  return streams_.try_emplace(member, where, plan_, pairs_of(layout_, lengths_, member), table).first->second;
}

std::unique_ptr<Schedule> Alltoall::announcement(int member) { return streams(member).announcement(); }

void Alltoall::learn_passing_lengths(int member) {
  std::map<int, std::vector<uint64_t>> unread;  // By sender, from the back.
  Recorder own;
  Recorder theirs;
  for (const Step& receive : own.record(*announcement(member), 0, 0)) {
    if (receive.kind != Step::Kind::kReceive) continue;
    const auto [entry, is_new] = unread.try_emplace(receive.peer);
    std::vector<uint64_t>& numbers = entry->second;
    if (is_new) {
      for (const Step& send : theirs.record(*announcement(receive.peer), 0, 0)) {
        if (send.kind != Step::Kind::kSend || send.peer != member) continue;
        const std::span<const uint64_t> sent =
            streams(receive.peer)
                .sent_lengths()
                .subspan(send.from.offset / sizeof(uint64_t), send.length / sizeof(uint64_t));
        numbers.insert(numbers.end(), sent.begin(), sent.end());
      }
      std::ranges::reverse(numbers);
    }
    for (size_t at = receive.to.offset; at < receive.to.offset + receive.length; at += sizeof(uint64_t)) {
      if (numbers.empty()) throw Fault("deadlock: the announcement lacks a length");
      streams(member).passing_lengths()[at / sizeof(uint64_t)] = numbers.back();
      numbers.pop_back();
    }
  }
  for (const auto& [sender, numbers] : unread) {
    if (!numbers.empty()) throw Fault("the announcement leaves a length unread");
  }
}

std::unique_ptr<Schedule> Alltoall::transfer(int member) {
  if (plan_.hops == 0) return pairwise({layout_, member}, plan_, pairs_of(layout_, lengths_, member), root_);
  if (plan_.hops == 2) learn_passing_lengths(member);
  return streams(member).transfer();
}

}  // namespace roundel::simulator
