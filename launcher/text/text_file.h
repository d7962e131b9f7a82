#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace roundel::launcher {

/// The bytes of a file or pipe. `kind` is what messages call it, such as "hostfile".
/// Throws Failure if it cannot be read, or as soon as it passes `max_bytes`.
[[nodiscard]] std::string read_bounded(std::string_view kind, const std::string& path, size_t max_bytes);

/// Normalises a file that is UTF-8, or UTF-16 with a byte-order mark. The result is UTF-8, with '\n' for
/// every line end, ' ' for no-break spaces, and no byte-order marks or zero-width spaces. Throws a Failure
/// that begins with `name` if the bytes are not text.
[[nodiscard]] std::string plain_text(std::string_view name, std::string_view bytes);

}  // namespace roundel::launcher
