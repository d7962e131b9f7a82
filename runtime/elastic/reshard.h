#pragma once

#include "runtime/elastic/parts.h"

namespace roundel::runtime {

/// Collective. Fills the shards that `registry` tracks from those in the ranks' `held` parts, which may be
/// cut otherwise. A shard of a name that nobody holds is left alone. `spare` is overwritten. Throws Failure.
void reshard(Context& context, const HeldParts& held, Registry& registry, Snapshot& spare);

}  // namespace roundel::runtime
