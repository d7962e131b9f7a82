#pragma once

// Below a wrapper that clears the variables, such as `env -i`, a worker would be a world of one, and train
// alone in silence. So when the library is loaded without ROUNDEL_AGENT, it looks for an agent above this
// process, and sets the variables that it gets from there.

namespace roundel::runtime {

/// For init. Says on standard error, once, that the variables were restored, or that a launcher is among this
/// process's ancestors and its variables are lost.
void report_cleared_variables();

}  // namespace roundel::runtime
