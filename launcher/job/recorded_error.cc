#include "launcher/job/recorded_error.h"

#include <nlohmann/json.hpp>

namespace roundel::launcher {
namespace {

std::string text_at(const nlohmann::json& json, const char* path) {
  const nlohmann::json::json_pointer pointer(path);
  return json.contains(pointer) && json.at(pointer).is_string() ? json.at(pointer).get<std::string>() : "";
}

}  // namespace

std::optional<RecordedError> RecordedError::parse(const std::string& contents) {
  if (contents.empty()) return std::nullopt;
  const auto json = nlohmann::json::parse(contents, nullptr, false);
  RecordedError error{text_at(json, "/message/message"), text_at(json, "/message/extraInfo/py_callstack")};
  // torchrun also takes this shorter form, from a program's own error handler.
  if (error.message.empty()) error.message = text_at(json, "/message");
  if (error.message.empty()) error.message = contents;
  return error;
}

}  // namespace roundel::launcher
