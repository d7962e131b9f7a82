#include "launcher/job/result_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <climits>
#include <cstdio>

#include <nlohmann/json.hpp>

#include "common/failure.h"
#include "control/descriptors.h"
#include "launcher/job/recorded_error.h"

namespace roundel::launcher {
namespace {

using Json = nlohmann::ordered_json;

// Goes up when a field is removed or changes its meaning.
constexpr int kFormatVersion = 1;
constexpr int kMaxLinks = 40;

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

const char* kind_name(Cause::Kind kind) {
  switch (kind) {
    case Cause::Kind::kWorker: return "worker";
    case Cause::Kind::kHost: return "host";
    case Cause::Kind::kSignal: return "signal";
    case Cause::Kind::kLauncher: break;
  }
  return "launcher";
}

Json describe(const Cause& cause, const std::vector<std::string>& last_output) {
  Json json;
  json["kind"] = kind_name(cause.kind);
  json["message"] = cause.reason;
  json["rank"] = cause.rank ? Json(*cause.rank) : Json();
  json["host"] = text_or_null(cause.host);
  json["signal"] = text_or_null(cause.signal);
  json["out_of_memory"] = cause.out_of_memory;
  json["before_that"] = text_or_null(cause.context);
  json["last_output"] = last_output;
  if (const auto error = RecordedError::parse(cause.error_file))
    json["recorded_error"] = {{"message", error->message}, {"traceback", text_or_null(error->traceback)}};
  return json;
}

/// Follows symbolic links, whose last target need not exist, but none into /proc, where /dev/stdout leads.
std::string final_target(std::string path) {
  for (int links = 0; links < kMaxLinks && !path.starts_with("/proc/") && !path.starts_with("/dev/fd/");
       ++links) {
    std::array<char, PATH_MAX + 1> target{};
    if (::readlink(path.c_str(), target.data(), PATH_MAX) <= 0) break;
    path.erase(target[0] == '/' ? 0 : path.rfind('/') + 1);
    path += target.data();
  }
  return path;
}

}  // namespace

std::string to_json(const JobResult& result) {
  const Verdict& verdict = result.verdict;
  Json json;
  json["version"] = kFormatVersion;
  json["status"] = verdict.status();
  json["seconds"] = std::chrono::duration<double>(result.elapsed).count();
  json["workers"] = result.workers;
  json["cause"] = verdict.failed() ? describe(verdict.cause(), result.last_output()) : Json();
  json["failed_too"] = verdict.failed_too();
  json["failed_as_a_result"] = verdict.failed_as_a_result();
  json["stopped"] = verdict.stopped();
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

ResultFile::ResultFile(std::string path) : path_(final_target(std::move(path))) {
  if (path_.empty()) return;
  struct stat status {};
  const bool exists = ::lstat(path_.c_str(), &status) == 0;
  if (exists && S_ISDIR(status.st_mode)) refuse(EISDIR);
  is_stream_ = exists && !S_ISREG(status.st_mode);
  if (is_stream_) return;
  if (!Fd(::open(draft_path().c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666))) refuse(errno);
  ::unlink(draft_path().c_str());
  if (exists && ::unlink(path_.c_str()) != 0) refuse(errno);
}

void ResultFile::write(const JobResult& result) const {
  if (path_.empty()) return;
  const std::string draft = is_stream_ ? path_ : draft_path();
  const Fd file(
      ::open(draft.c_str(), O_WRONLY | O_CLOEXEC | (is_stream_ ? O_APPEND : O_CREAT | O_EXCL), 0666));
  if (!file) refuse(errno);
  int error = write_all(file.get(), to_json(result));
  if (!is_stream_) {
    if (error == 0 && (::fsync(file.get()) != 0 || ::rename(draft.c_str(), path_.c_str()) != 0))
      error = errno;
    if (error != 0) ::unlink(draft.c_str());
  }
  if (error != 0) refuse(error);
}

std::string ResultFile::draft_path() const { return concat(path_, '.', ::getpid(), ".part"); }

void ResultFile::refuse(int error) const {
  throw_errno(concat("write the --result-file '", path_, "'"), error);
}

}  // namespace roundel::launcher
