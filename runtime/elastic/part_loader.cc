#include "runtime/elastic/part_loader.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <iterator>
#include <map>
#include <set>
#include <tuple>

#include "runtime/elastic/exchange.h"
#include "runtime/elastic/part_file.h"
#include "runtime/elastic/reshard.h"
#include "runtime/engine/own_operations.h"

namespace roundel::runtime {

/// A rank holds a part of a commit, or its replicated entries. One that has had a commit always makes a claim
/// of the second kind, if only with no id.
struct PartLoader::Claim {
  static constexpr int32_t kReplicated = -1;

  CommitId id;
  int32_t holder = 0;
  int32_t part = kReplicated;
  int32_t ranks = 0;
  int32_t replica_set = 0;
  int32_t replica_sets = 0;
  uint8_t is_in_place = 0;
  uint8_t wants_copies = 0;
  uint8_t is_on_gpu = 0;
  uint8_t has_shards = 0;
};

std::vector<PartLoader::Claim> PartLoader::gather_claims() {
  static_assert(sizeof(Claim) % sizeof(uint64_t) == 0 && std::has_unique_object_representations_v<Claim>);
  std::vector<Claim> own;
  if (means_.parts.sequence) {
    own.push_back({.id = means_.progress.commit,
                   .holder = rank_,
                   .is_in_place = means_.style.is_in_place,
                   .wants_copies = means_.style.wants_copies,
                   .is_on_gpu = means_.pool.current != nullptr && means_.pool.current->gpu_bytes() != 0});
  }
  for (const HeldParts* held : {&means_.parts.current(), &means_.parts.staged()}) {
    if (held->id == CommitId()) continue;
    for (const Part& part : held->parts) {
      own.push_back({held->id, rank_, part.rank, held->ranks, part.replica.set, held->replica_sets});
      own.back().has_shards = !part.shards.entries().empty();
    }
  }

  using Words = std::array<uint64_t, sizeof(Claim) / sizeof(uint64_t)>;
  std::vector<uint64_t> words;
  for (const Claim& claim : own) std::ranges::copy(std::bit_cast<Words>(claim), std::back_inserter(words));
  words = gather_all(world_, "claims", words);
  std::vector<Claim> all;
  for (Words each; all.size() * each.size() < words.size();) {
    std::copy_n(&words[all.size() * each.size()], each.size(), each.begin());
    all.push_back(std::bit_cast<Claim>(each));
  }
  return all;
}

PartLoader::Coverage PartLoader::cover(CommitId id, const std::vector<Claim>& claims) const {
  Coverage coverage{id};
  std::set<int> replica_sets;
  for (const Claim& claim : claims) {
    if (claim.id != id) continue;
    coverage.is_in_place = coverage.is_in_place || claim.is_in_place != 0;
    coverage.is_on_gpu = coverage.is_on_gpu || claim.is_on_gpu != 0;
    coverage.has_shards = coverage.has_shards || claim.has_shards != 0;
    if (claim.part == Claim::kReplicated) {
      coverage.holders.push_back(claim.holder);
      continue;
    }
    coverage.by_part.resize(claim.ranks);
    coverage.by_part[claim.part].push_back(claim.holder);
    replica_sets.insert(claim.replica_set);
    coverage.has_all_shards = std::ssize(replica_sets) == claim.replica_sets;
  }
  for (int part = 0; part < std::ssize(coverage.by_part); ++part) {
    const bool is_needed = part < context_.topology().size() || !coverage.has_all_shards;
    if (is_needed && coverage.by_part[part].empty()) coverage.lost.push_back(part);
  }
  return coverage;
}

void PartLoader::find() {
  if (steps_done_ >= 1) return;
  means_.checkpointer.await_copy();
  const std::vector<Claim> claims = gather_claims();
  // A rank has the replicated entries only of a commit whose vote it has seen succeed.
  std::set<CommitId, std::greater<>> voted;
  for (const Claim& claim : claims) {
    if (claim.part != Claim::kReplicated) continue;
    follows_change_ = true;
    if (claim.id != CommitId()) voted.insert(claim.id);
    means_.style.wants_copies = means_.style.wants_copies || claim.wants_copies != 0;
  }
  const auto grade = [](const Coverage& each) {
    return each.has_all_shards ? 1 + int{each.lost.empty()} : 0;
  };
  for (const CommitId id : voted) {
    Coverage candidate = cover(id, claims);
    if (coverage_.id == CommitId() || grade(candidate) > grade(coverage_)) coverage_ = std::move(candidate);
  }
  if (coverage_.has_all_shards) {
    sequence_ = coverage_.id.sequence;
    means_.style.is_in_place = coverage_.is_in_place;
    select_parts(coverage_.id);
  }
  if (!coverage_.has_all_shards || !coverage_.lost.empty()) {
    is_from_disk_ = read_checkpoint();
    const std::string loss =
        coverage_.lost.empty()
            ? "no worker holds all that is replicated of the newest commit"
            : concat(coverage_.has_all_shards ? "the per-rank state of " : "the shards of ",
                     list_ranks(coverage_.lost), " at commit ", coverage_.id.sequence,
                     coverage_.has_all_shards ? " is lost with its copy" : " are lost with their copies");
    if (follows_change_ && !sequence_) {
      refuse(loss, means_.checkpointer.is_on()
                       ? ", and no checkpoint is whole yet"
                       : "; with --checkpoint-dir the job would go back to a checkpoint");
    }
    if (follows_change_ && rank_ == 0) {
      const std::string next = is_from_disk_
                                   ? concat("the job goes back to the checkpoint of commit ", sequence())
                                   : "that is seeded anew, and the result differs from an undisturbed run's";
      std::fprintf(stderr, "roundel: %s, so %s\n", loss.c_str(), next.c_str());
    }
  }
  steps_done_ = 1;
}

void PartLoader::select_parts(CommitId id) {
  Parts& parts = means_.parts;
  if (parts.current().id == id) return;
  means_.checkpointer.retract();
  // The staged ones are overwritten in this sync.
  if (parts.staged().id == id) parts.promote();
}

bool PartLoader::read_checkpoint() {
  if (!means_.checkpointer.is_on()) return false;
  means_.checkpointer.retract();
  // The newest checkpoint may lack only the parts that survivors are still writing.
  means_.checkpointer.await_write();
  uint64_t nothing = 0;
  reduce_numbers(world_, "written", ReduceOp::kMax, {&nothing, 1});
  struct Choice {
    uint64_t sequence = 0;
    checkpoint::PartId first;
  } choice;
  std::string path;
  const auto announce = [&] {
    broadcast_text(world_, "checkpoint", path, 0);
    broadcast_bytes(world_, "parts", std::as_writable_bytes(std::span(&choice, 1)), 0);
    return !path.empty();
  };
  // Returns what any rank has found damaged.
  const auto read = [&](const std::string& damage) {
    const auto all =
        gather_texts(world_, "damage", damage.empty() ? read_own_parts(path, choice.first) : damage);
    return all.empty() ? "" : all[0].second;
  };
  if (rank_ != 0) {
    while (announce() && !read("").empty()) {
    }
    if (!path.empty()) means_.checkpointer.note_resumed(choice.sequence);
  } else if (!means_.checkpointer.resume([&](const checkpoint::Reader& reader) {
               path = reader.path();
               choice = {reader.sequence(), reader.part().value_or(checkpoint::PartId())};
               announce();
               std::string damage;
               try {
                 read_scope(reader, checkpoint::Scope::kReplicated, *(replicated_ = &means_.pool.spare()));
               } catch (const checkpoint::Damage& own) {
                 damage = own.what();
               }
               if (damage = read(damage); !damage.empty()) throw checkpoint::Damage(damage);
             })) {
    path.clear();
    announce();
  }
  if (path.empty()) return false;
  means_.parts.promote();
  sequence_ = choice.sequence;
  is_new_rank_ = static_cast<uint64_t>(rank_) >= choice.first.count;
  return true;
}

// Each part is read by one rank, which is its own if the size is the same.
std::string PartLoader::read_own_parts(const std::filesystem::path& folder, checkpoint::PartId first) {
  HeldParts& held = means_.parts.staged();
  held.id = {};
  held.parts.clear();
  received_.clear();
  try {
    checkpoint::PartId part = first;
    for (part.number = rank_; part.number < part.count; part.number += context_.topology().size()) {
      checkpoint::with_part(folder, part, [&](const checkpoint::FileReader& file) {
        read_scope(file, checkpoint::Scope::kShard, held.parts.emplace_back().shards);
      });
    }
    if (part.count == 0) return {};
    part.number = rank_ % part.count;
    checkpoint::with_part(
        folder, part, [&](const auto& file) { read_scope(file, checkpoint::Scope::kPerRank, received_); });
    return {};
  } catch (const checkpoint::Damage& damage) {
    return damage.what();
  } catch (const Failure& failure) {
    throw Failure(failure.kind(), failure.what(), "; give --checkpoint-dir a folder that all hosts share");
  }
}

// That takes fewer steps than a broadcast, and several holders send at once. A broadcast crosses the network
// only once for all ranks of a host, and takes GPU tensors through NCCL.
bool PartLoader::send_replicated() {
  const Topology& topology = context_.topology();
  const std::vector<int>& holders = coverage_.holders;
  std::map<std::string_view, int> receivers;
  for (int rank = 0; rank < topology.size(); ++rank) {
    if (!std::ranges::binary_search(holders, rank) &&
        !receivers.emplace(topology.host_of(rank).name, rank).second)
      return false;
  }
  if (coverage_.is_on_gpu || receivers.size() > holders.size()) return false;
  Exchange exchange(context_);
  for (size_t turn = 0; const auto& [host, receiver] : receivers) {
    // Best is one that shares its memory, and next one that needs a link to it anyway.
    const auto nearness = [&, &host = host, part = static_cast<size_t>(receiver)](int holder) {
      return std::tuple(
          topology.host_of(holder).name == host,
          part < coverage_.by_part.size() && std::ranges::count(coverage_.by_part[part], holder) != 0,
          holder == holders[turn]);
    };
    const int sender = std::ranges::max(holders, {}, nearness);
    if (rank_ == sender) exchange.send(receiver, *replicated_, checkpoint::Scope::kReplicated);
    if (rank_ == receiver) exchange.receive(sender, *(replicated_ = &means_.pool.spare()));
    ++turn;
  }
  exchange.wait();
  return true;
}

void PartLoader::broadcast_replicated(int source, bool has_them) {
  std::array<uint64_t, 2> sent{};
  if (rank_ == source) sent = {replicated_->gpu_bytes(), replicated_->gpu_buffer().is_on_device()};
  broadcast_bytes(world_, "offer", std::as_writable_bytes(std::span(sent)), source);
  means_.transfer.prepare(has_them ? Transfer::Need::kNothing : Transfer::Need::kAll,
                          means_.registries.replicated.footprint().gpu, source);
  if (!has_them) replicated_ = &means_.pool.spare();
  means_.transfer.run(*replicated_, sent[0], sent[1] != 0);
}

// The sync overwrites the parts of this rank's older commit, and the sender may die before it ends.
void PartLoader::adopt_replicated() {
  Parts& parts = means_.parts;
  means_.checkpointer.retract();
  means_.pool.current = replicated_;
  means_.progress.commit = coverage_.id;
  parts.sequence = coverage_.id.sequence;
  parts.list_in(means_.progress);
  if (parts.current().id == coverage_.id) means_.checkpointer.publish(*replicated_, parts.current(), false);
}

void PartLoader::fetch_per_rank() {
  const std::vector<std::vector<int>>& holders = coverage_.by_part;
  const auto part_for = [&](int rank) {
    size_t part = rank % holders.size();
    while (holders[part].empty()) part = (part + 1) % holders.size();
    return static_cast<int>(part);
  };
  const auto sender_for = [&](int rank) {
    const std::vector<int>& all = holders[part_for(rank)];
    return std::ranges::count(all, rank) != 0 ? rank : all[rank % all.size()];
  };
  Exchange exchange(context_);
  for (int rank = 0; rank < context_.topology().size(); ++rank) {
    if (sender_for(rank) != rank_) continue;
    const Snapshot& held =
        std::ranges::find(means_.parts.current().parts, part_for(rank), &Part::rank)->per_rank;
    rank == rank_ ? void(per_rank_ = &held) : exchange.send(rank, held, checkpoint::Scope::kPerRank);
  }
  if (sender_for(rank_) != rank_) exchange.receive(sender_for(rank_), received_);
  exchange.wait();
  is_new_rank_ = part_for(rank_) != rank_;
}

void PartLoader::load_objects() {
  if (is_fresh() || steps_done_ >= 2) return;
  if (is_from_disk_) {
    broadcast_replicated(0, rank_ == 0);
  } else {
    replicated_ = means_.pool.current;
    if (!send_replicated())
      broadcast_replicated(coverage_.holders[0], means_.progress.commit == coverage_.id);
    if (means_.progress.commit != coverage_.id) adopt_replicated();
    fetch_per_rank();
  }
  means_.registries.replicated.load(*replicated_, Registry::Select::kObjects);
  means_.registries.per_rank.load(*per_rank_, Registry::Select::kObjects);
  steps_done_ = 2;
}

void PartLoader::load_tensors() {
  if (is_fresh() || steps_done_ >= 3) return;
  means_.registries.replicated.load(*replicated_, Registry::Select::kTensors);
  means_.registries.per_rank.load(*per_rank_, Registry::Select::kTensors);
  if (is_from_disk_ || coverage_.has_shards) {
    HeldParts& spare = means_.parts.staged();
    spare.id = {};
    if (spare.parts.empty()) spare.parts.emplace_back();
    const HeldParts none;
    const HeldParts& current = means_.parts.current();
    reshard(context_, is_from_disk_ || current.id == coverage_.id ? current : none, means_.registries.shards,
            spare.parts[0].shards);
  }
  steps_done_ = 3;
}

void PartLoader::spread_fresh() {
  Registry& registry = means_.registries.replicated;
  if (context_.topology().size() == 1) return;
  if (rank_ == 0) registry.save_on_host(*(replicated_ = &means_.pool.spare()));
  broadcast_replicated(0, rank_ == 0);
  if (rank_ != 0) registry.load(*replicated_);
}

}  // namespace roundel::runtime
