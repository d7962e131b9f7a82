#include "launcher/discovery/script.h"

#include <csignal>
#include <set>
#include <utility>

#include "control/descriptors.h"
#include "control/log.h"
#include "launcher/hosts/hostfile.h"
#include "launcher/text/plain_lines.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

constexpr Duration kPause{1'000};
// A script that reads a file may catch it between being emptied and being filled.
constexpr int kEmptyRunsToBelieve = 3;

std::vector<Host> parse_discovered(const std::string& output, const DiscoveryScript::Settings& settings) {
  std::set<std::string_view> seen;
  std::string distinct;
  bool has_content = false;
  for (const std::string_view line : fields_of(output, '\n')) {
    const std::string_view content = trim(line.substr(0, line.find('#')));
    has_content = has_content || !content.empty();
    distinct += concat(seen.insert(content).second ? content : "", '\n');
  }
  if (!has_content) return {};
  Notes ignored;
  std::vector<Host> hosts = parse_hostfile("its output", distinct, ignored);
  for (Host& host : hosts) {
    const bool is_bare = host.gpu_slots != 0;
    if (is_bare && settings.slots_per_host != 0) {
      host.slots = settings.slots_per_host;
      host.gpu_slots = 0;
    } else if (is_bare && !settings.one_per_gpu) {
      refuse(in_quotes(host.name),
             " has no slot count; print NAME:SLOTS, or use --slots-per-host or -np auto");
    }
  }
  return hosts;
}

}  // namespace

DiscoveryScript::Capture::Capture(EventLoop& loop, Fd read_end)
    : pipe(std::move(read_end)), watch(loop, pipe.get()) {
  watch.while_readable([this] { read(); });
}

void DiscoveryScript::Capture::read() {
  for (size_t before = SIZE_MAX; text.size() != before;) {
    before = text.size();
    if (text.size() > kMaxHostfileBytes || !read_some(pipe.get(), text)) return watch.pause();
  }
}

DiscoveryScript::DiscoveryScript(EventLoop& loop, Settings settings, Callbacks callbacks)
    : loop_(loop), settings_(std::move(settings)), callbacks_(std::move(callbacks)), timer_(loop) {
  timer_.start(Duration(0), [this] { run(); });
}

void DiscoveryScript::run() {
  try {
    Pipe output = make_pipe();
    Pipe errors = make_pipe();
    const Fd input = open_null();
    const Spawn spawn{.program = "/bin/sh",
                      .arguments = {"sh", "-c", settings_.command},
                      .environment = own_environment(),
                      .input = input.get(),
                      .output = output.write.get(),
                      .error = errors.write.get()};
    output_.emplace(loop_, std::move(output.read));
    errors_.emplace(loop_, std::move(errors.read));
    script_.emplace(loop_, spawn, [this](Exit exit) { judge(exit); });
  } catch (const Failure& failure) {
    return fail(concat("did not start: ", failure.what()));
  }
  timer_.start(settings_.timeout, [this] {
    fail(concat("has not ended after ", settings_.timeout.count(), " s, which is --start-timeout"));
  });
}

void DiscoveryScript::judge(Exit exit) {
  output_->read();
  errors_->read();
  if (exit.status() != 0) {
    const std::vector<std::string> words = last_plain_lines(errors_->text, 1);
    return fail(concat(exit.describe(), words.empty() ? "" : ": " + words[0]));
  }
  std::vector<Host> hosts;
  try {
    if (output_->text.size() > kMaxHostfileBytes) refuse("it is longer than ", kMaxHostfileBytes, " bytes");
    hosts = parse_discovered(output_->text, settings_);
  } catch (const Failure& failure) {
    return fail(concat("printed something other than hosts: ", failure.what()));
  }
  empty_runs_ = hosts.empty() ? std::min(empty_runs_ + 1, kEmptyRunsToBelieve) : 0;
  if (hosts.empty() && had_hosts_ && empty_runs_ < kEmptyRunsToBelieve) return fail("printed no host");
  has_listed_ = true;
  had_hosts_ = !hosts.empty();
  last_complaint_.clear();
  end_run();
  timer_.start(kPause, [this] { run(); });
  callbacks_.on_hosts(hosts);
}

void DiscoveryScript::fail(const std::string& what) {
  end_run();
  timer_.cancel();
  const std::string complaint = "the host discovery script " + what;
  if (!has_listed_) return callbacks_.on_first_run_failed(complaint);
  if (std::exchange(last_complaint_, complaint) != complaint)
    log(complaint + "; its last good list holds", LogLevel::kWarning);
  timer_.start(kPause, [this] { run(); });
}

void DiscoveryScript::end_run() {
  if (script_) script_->signal_group(SIGKILL);
  script_.reset();
  output_.reset();
  errors_.reset();
}

}  // namespace roundel::launcher
