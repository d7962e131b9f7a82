#pragma once

#include "tests/stand_in/nccl/communicator.h"

namespace roundel::stand_in {

/// Puts the communicator's group on its stream, as one kernel.
///
/// The kernel waits for good for a peer that is gone. Some ranks are told of that by an error, and others are
/// not. Once aborted, it writes garbage and ends as if all were well.
void launch_group(ncclComm& communicator);

}  // namespace roundel::stand_in
