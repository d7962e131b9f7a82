#include "settings.h"

#include <charconv>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace fashion {
namespace {

size_t parse_steps(const std::string& text) {
  size_t steps = 0;
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, steps);
  if (error != std::errc() || stop != end || steps == 0) {
    throw std::invalid_argument("--steps takes a whole number from 1 up, not '" + text + "'");
  }
  return steps;
}

}  // namespace

Settings parse_settings(std::span<char* const> arguments) {
  Settings settings;
  if (const char* folder = std::getenv("FASHION_MNIST")) settings.data = folder;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string flag = *next++;
    const auto value = [&]() -> std::string {
      if (next == arguments.end() || **next == '\0') throw std::invalid_argument(flag + " needs a value");
      return *next++;
    };
    if (flag == "--data") {
      settings.data = value();
    } else if (flag == "--steps") {
      settings.steps = parse_steps(value());
    } else if (flag == "--save-weights") {
      settings.weights_folder = value();
    } else if (flag == "--help" || flag == "-h") {
      settings.help = true;
    } else {
      throw std::invalid_argument("unknown option '" + flag + "'");
    }
  }
  return settings;
}

}  // namespace fashion
