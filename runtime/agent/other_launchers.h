#pragma once

namespace roundel::runtime {

/// For a process with no agent. Throws Failure if another launcher started it as one of several: each would
/// be a world of one, and train alone in silence.
void refuse_other_launchers();

}  // namespace roundel::runtime
