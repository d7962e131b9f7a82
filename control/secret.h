#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace roundel {

/// Unpredictable bytes from the kernel.
[[nodiscard]] std::string random_bytes(size_t count);

/// `count` such bytes, in hexadecimal.
[[nodiscard]] std::string random_hex(size_t count);

[[nodiscard]] std::string sha256(std::string_view bytes);

/// Compares in a time that does not tell where the two differ.
[[nodiscard]] bool same_secret(std::string_view a, std::string_view b);

}  // namespace roundel
