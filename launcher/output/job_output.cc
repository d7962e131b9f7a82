#include "launcher/output/job_output.h"

#include "common/failure.h"

namespace roundel::launcher {

JobOutput::JobOutput(EventLoop& loop, const OutputOptions& options, LogOptions log, uint32_t workers,
                     std::function<void(const std::string&)> on_reader_gone)
    : loop_(loop),
      on_reader_gone_(std::move(on_reader_gone)),
      files_(options.directory, workers),
      console_(loop, [this](int fd, int error) { write_failed(fd, error); }),
      log_(log.verbose ? LogLevel::kTrace : log.level, log.timestamps,
           [this](std::string line) { console_.write(STDERR_FILENO, std::move(line)); }),
      transcript_(loop, console_, files_, options) {}

void JobOutput::show(uint32_t rank, bool is_stderr, std::string bytes, Callback done) {
  recent_.note(rank, is_stderr, bytes, steady_now());
  transcript_.show(rank, is_stderr, std::move(bytes), std::move(done));
}

void JobOutput::open_log_files(uint32_t workers, bool is_required) try {
  files_.extend(workers);
} catch (const Failure& failure) {
  if (is_required) throw;
  log(concat(failure.what(), "; the job goes on without it"), LogLevel::kError);
}

void JobOutput::relay_input(uint32_t rank, std::function<void(const std::string&)> send) {
  transcript_.expect_prompts(rank);
  input_.emplace(
      loop_, [this, send = std::move(send), typed = ::isatty(STDIN_FILENO) != 0](const std::string& chunk) {
        if (chunk.empty()) transcript_.expect_prompts(std::nullopt);
        if (typed && chunk.ends_with('\n')) transcript_.note_echo();
        send(chunk);
      });
}

void JobOutput::finish(std::function<std::string()> closing_lines, Callback done) {
  input_.reset();
  transcript_.flush();
  console_.write(STDERR_FILENO, "", [this, lines = std::move(closing_lines), done = std::move(done)] {
    console_.write(STDERR_FILENO, lines(), done);
  });
}

void JobOutput::write_failed(int fd, int error) {
  const std::string what = concat("cannot write to ", fd == STDOUT_FILENO   ? "standard output"
                                                      : fd == STDERR_FILENO ? "standard error"
                                                                            : files_.path_of(fd));
  // A reader that has had enough, such as `head`, ends the job as it would end any command. A full disk does
  // not.
  if (error == EPIPE && fd <= STDERR_FILENO) return on_reader_gone_(what + ": its reader has gone");
  log(concat(what, ": ", errno_text(error), "; the job goes on without it"), LogLevel::kError);
}

}  // namespace roundel::launcher
