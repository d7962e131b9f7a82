#pragma once

#include <map>
#include <string>
#include <string_view>

namespace roundel::launcher {

/// Replaces $name and ${name} with their values, and $$ with $. An unknown name stays as it is.
[[nodiscard]] std::string fill_template(std::string_view text,
                                        const std::map<std::string_view, std::string>& values);

}  // namespace roundel::launcher
