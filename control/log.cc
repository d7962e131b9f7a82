#include "control/log.h"

#include <memory>

#include <spdlog/details/null_mutex.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>

namespace roundel {
namespace {

class FunctionSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  explicit FunctionSink(std::function<void(std::string)> write) : write_(std::move(write)) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    write_(std::string(line.data(), line.size()));
  }
  void flush_() override {}

  std::function<void(std::string)> write_;
};

std::unique_ptr<spdlog::logger> logger;

spdlog::level::level_enum translate(LogLevel level) {
  static_assert(static_cast<int>(LogLevel::kFatal) == spdlog::level::critical);
  return static_cast<spdlog::level::level_enum>(level);
}

}  // namespace

Log::Log(LogLevel level, bool timestamps, std::function<void(std::string)> sink) {
  logger = std::make_unique<spdlog::logger>("roundel", std::make_shared<FunctionSink>(std::move(sink)));
  logger->set_pattern(timestamps ? "%n: %H:%M:%S.%e %v" : "%n: %v");
  logger->set_level(translate(level));
}

Log::~Log() { logger.reset(); }

void log(std::string_view message, LogLevel level) {
  if (logger) logger->log(translate(level), spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace roundel
