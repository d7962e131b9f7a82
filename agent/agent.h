#pragma once

namespace roundel::agent {

/// `roundel agent`: serves one launcher over standard input and output, and returns the exit status when no
/// process of its job is left. Call it while the process has one thread. Throws Failure.
[[nodiscard]] int serve_stdio();

}  // namespace roundel::agent
