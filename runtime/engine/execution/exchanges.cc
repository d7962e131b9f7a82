#include "runtime/engine/execution/exchanges.h"

#include <algorithm>
#include <numeric>

#include "collectives/algorithms/algorithms.h"
#include "common/concat.h"

namespace roundel::runtime {
namespace {

using collectives::SendRecv;
using Rows = std::vector<uint64_t>;  ///< By member.

Rows by_member(const Workspace& space, std::span<const int64_t> by_position) {
  Rows rows(by_position.size());
  for (size_t member = 0; member < rows.size(); ++member)
    rows[member] = by_position[space.traits.position_of(member)];
  return rows;
}

void exchange_rows(Workspace& space, Item& item, const Rows& sent, const Rows& received, size_t most_rows) {
  const size_t row_bytes = item.type().row_bytes();
  const std::vector<collectives::Slice> out = space.blocks(sent);
  const std::vector<collectives::Slice> in = space.blocks(received);
  std::vector<SendRecv> pairs(sent.size());
  for (size_t member = 0; member < pairs.size(); ++member) {
    pairs[member] = {out[member].of(item.buffers().input, row_bytes),
                     in[member].of(item.buffers().output, row_bytes)};
  }
  space.exchange(item, pairs, most_rows * row_bytes);
}

// Each member gets the square of this many numbers.
constexpr size_t kMostGatheredSplits = 256;

/// What an alltoall's sender tells one receiver.
struct Notice {
  size_t rows;
  size_t most_rows;  ///< For any member.
};

/// By sender.
std::vector<Notice> exchange_sizes(Workspace& space, const Rows& splits, bool on_gpu) {
  const size_t members = splits.size();
  std::vector<Notice> received(members);
  // An alltoall needs more links than an allgather, and only data on the CPU needs those anyway.
  if (space.has_gathered || (on_gpu && members <= kMostGatheredSplits)) {
    const std::vector<uint64_t> all = space.gather_numbers(splits);
    const size_t most_rows = std::ranges::max(all);
    for (size_t member = 0; member < members; ++member)
      received[member] = {all[member * members + space.layout().me()], most_rows};
    return received;
  }
  const size_t own_most = std::ranges::max(splits);
  std::vector<Notice> sent(members);
  std::vector<SendRecv> pairs(members);
  for (size_t member = 0; member < members; ++member) {
    sent[member] = {splits[member], own_most};
    pairs[member] = {std::as_bytes(std::span(&sent[member], 1)),
                     std::as_writable_bytes(std::span(&received[member], 1))};
  }
  collectives::alltoall(space.group, pairs, sizeof(Notice));
  return received;
}

void run_alltoall(Workspace& space, Item& item) {
  const Operation& operation = *item.operation;
  const Rows sent = by_member(space, operation.splits);
  Rows received;
  size_t most_rows = 0;
  for (const Notice& notice : exchange_sizes(space, sent, item.type().on_gpu)) {
    if (operation.received_splits != nullptr)
      operation.received_splits[space.traits.position_of(received.size())] =
          static_cast<int64_t>(notice.rows);
    received.push_back(notice.rows);
    most_rows = std::max(most_rows, notice.most_rows);
  }
  space.allocate_output(item, std::reduce(received.begin(), received.end()));
  exchange_rows(space, item, sent, received, most_rows);
}

/// Collective. Finds the first pair of members that disagree, which takes everyone's splits.
Failure explain_splits(Workspace& space, const Description& description, const Rows& sent,
                       const Rows& received) {
  const size_t members = sent.size();
  const Rows all_sent = collectives::gather_numbers(space.group, sent);
  const Rows all_received = collectives::gather_numbers(space.group, received);
  size_t pair = 0;
  const auto expected = [&] { return all_received[pair % members * members + pair / members]; };
  while (all_sent[pair] == expected()) ++pair;
  const char* unit = description.tensors[0].shape.size() == 1 ? " elements" : " rows";
  const int from = space.traits.ranks[pair / members];
  const int to = space.traits.ranks[pair % members];
  return {Failure::Kind::kMismatch,
          concat("ranks disagree about the splits of ", description.title(space.traits.name), ":\n  rank ",
                 from, ": sends ", all_sent[pair], unit, " to rank ", to, "\n  rank ", to, ": expects ",
                 expected(), unit, " from rank ", from)};
}

void run_alltoall_into(Workspace& space, Item& item) {
  Operation& operation = *item.operation;
  const Rows sent = by_member(space, operation.splits);
  const Rows received = by_member(space, operation.expected_splits);
  const std::array<uint64_t, 2> own = summarize_splits(space, operation);
  const Rows all = space.gather_numbers(own);
  uint64_t balance = 0;
  size_t most_rows = 0;
  for (size_t at = 0; at < all.size(); at += own.size()) {
    balance += all[at];
    most_rows = std::max(most_rows, all[at + 1]);
  }
  if (balance == 0) return exchange_rows(space, item, sent, received, most_rows);
  operation.failure = explain_splits(space, operation.description, sent, received);
}

}  // namespace

// Each member adds a hash of all that it sends, and takes away one of all that it expects.
std::array<uint64_t, 2> summarize_splits(const Workspace& space, const Operation& operation) {
  const uint64_t me = space.layout().me();
  std::array<uint64_t, 2> summary{};
  for (uint64_t member = 0; member < operation.splits.size(); ++member) {
    const uint64_t sent = operation.splits[space.traits.position_of(member)];
    const uint64_t expected = operation.expected_splits[space.traits.position_of(member)];
    summary[0] += mix(mix(0, me << 32 | member), sent) - mix(mix(0, member << 32 | me), expected);
    summary[1] = std::max(summary[1], sent);
  }
  return summary;
}

void run_alltoalls(Workspace& space, Items items) {
  for (Item& item : items)
    (item.terms().kind == Kind::kAlltoall ? run_alltoall : run_alltoall_into)(space, item);
}

void run_rooted(Workspace& space, Items items) {
  const int root = space.layout().member_of(items[0].terms().root);
  const bool gathers = items[0].terms().kind == Kind::kGather;
  for (Item& item : items) {
    const Buffers& buffers = item.buffers();
    std::vector<SendRecv> pairs(space.layout().size());
    const collectives::Slice own{0, 1};
    if (gathers) pairs[root].out = own.of(buffers.input, item.bytes);
    if (!gathers) pairs[root].in = own.of(buffers.output, item.bytes);
    for (size_t member = 0; root == space.layout().me() && member < pairs.size(); ++member) {
      const collectives::Slice block{static_cast<size_t>(space.traits.position_of(member)), 1};
      if (gathers) pairs[member].in = block.of(buffers.output, item.bytes);
      if (!gathers) pairs[member].out = block.of(buffers.input, item.bytes);
    }
    space.exchange(item, pairs, item.bytes, root);
  }
}

}  // namespace roundel::runtime
