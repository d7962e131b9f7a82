#pragma once

#include <roundel/roundel.h>

#include <cstddef>
#include <span>
#include <string_view>

namespace roundel::bench {

/// One of the library's types, with conversions that owe nothing to the library.
struct ElementType {
  std::string_view name;
  roundel_dtype dtype;
  size_t bytes;
  double epsilon;  ///< The gap between 1 and the next value, or 0 if the type is not floating.
  /// Truncates. The value is 0, or from 2^-14 to 127.
  void (*store)(double value, std::byte* element);
  double (*load)(const std::byte* element);
};

[[nodiscard]] std::span<const ElementType> element_types();

}  // namespace roundel::bench
