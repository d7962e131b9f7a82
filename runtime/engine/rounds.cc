#include "runtime/engine/rounds.h"

namespace roundel::runtime {
namespace {

using collectives::Parcel;

// Changes with anything that ranks send each other or keep in shared memory.
constexpr uint64_t kDataProtocol = 1;

}  // namespace

Rounds::Rounds(collectives::Layout layout, const std::string& label, collectives::Provider& provider,
               collectives::Alarm& alarm, const Settings& settings)
    : group_(std::move(layout), label, provider, alarm, settings.crowded),
      negotiator_(group_),
      executor_(group_) {
  uint64_t threshold = settings.fusion_threshold;
  auto* bytes = reinterpret_cast<std::byte*>(&threshold);
  const collectives::Reduction smallest{DataType::kUint64, DataType::kUint64, collectives::Operator::kMin};
  if (!group_.exchange(kDataProtocol, {Parcel::Kind::kReduce, bytes, bytes, 1, smallest})) {
    throw Failure(Failure::Kind::kMismatch,
                  "ranks use different releases of libroundel; install one on all hosts");
  }
  executor_.set_fusion_threshold(threshold);
}

bool Rounds::run_if_all_agree(const Operations& pending) {
  uint64_t header = 0;
  for (const Operation* operation : pending) header += operation->hash;
  const Parcel parcel = pending.size() == 1 ? executor_.as_parcel(*pending[0]) : Parcel{};
  if (!group_.exchange(header, parcel)) return false;
  if (parcel.kind == Parcel::Kind::kNone) executor_.run(pending);
  return true;
}

void Rounds::negotiate_and_run(const Operations& pending, Operations& settled) {
  negotiator_.negotiate(pending, settled);
  executor_.run(settled);
}

}  // namespace roundel::runtime
