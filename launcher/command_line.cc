#include "launcher/command_line.h"

#include <unistd.h>

#include <algorithm>
#include <optional>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "common/concat.h"
#include "common/failure.h"
#include "launcher/hosts/placement.h"

namespace roundel::launcher {
namespace {

using Words = std::vector<std::string>;

constexpr const char* kVersion = "roundel " ROUNDEL_VERSION "\n";
constexpr const char* kOverview = R"(Usage: roundel run [options] COMMAND [ARGUMENT...]   start a job
       roundel agent                                 serve one host; `roundel run` starts it
       roundel --version

See `roundel run --help` for the options.
)";
constexpr const char* kRunHelp =
    R"(Starts one copy of a command for each rank, and stops them all when one fails.

  roundel run -np 4 python train.py
  roundel run -np 4 -H gpu1:2,gpu2:2 python train.py --epochs 3
  roundel run -np 4 -H localhost:2,127.0.0.2:2 ./train      two hosts on this machine
)";
constexpr uint32_t kMaxPort = 65535;
constexpr uint32_t kMaxTimeoutSeconds = 86400;

[[noreturn]] void refuse(const std::string& message) {
  throw Failure(Failure::Kind::kInvalidArgument, message);
}

/// The flags as typed.
struct Flags {
  std::optional<std::string> workers;
  std::optional<std::string> hosts;
  std::optional<std::string> ssh_port;
  std::optional<std::string> identity_file;
  std::optional<std::string> start_timeout;
  bool verbose = false;
  bool version = false;
};

void declare(CLI::App& app, Flags& flags) {
  const auto option = [&](const char* names, const char* kind, std::optional<std::string>& value,
                          const char* help) {
    app.add_option_function<std::string>(
           names, [&value](const std::string& text) { value = text; }, help)
        ->type_name(kind);
  };
  option("--num-proc", "N", flags.workers, "Also -np. How many workers to start (default: every slot of -H)");
  option("-H,--hosts", "LIST", flags.hosts, "Hosts as name:slots,... in rank order (default: localhost)");
  option("-p,--ssh-port", "PORT", flags.ssh_port, "SSH port of every remote host");
  option("-i,--ssh-identity-file", "FILE", flags.identity_file, "Private key for SSH");
  option("--start-timeout", "SECONDS", flags.start_timeout, "How long a host's login may take (default: 30)");
  app.add_flag("--verbose", flags.verbose, "Log the launcher's steps on standard error");
  app.add_flag("-v,--version", flags.version, "Print the version and exit");
  app.get_formatter()->label("OPTIONS", "options] COMMAND [ARGUMENT...");
  app.get_formatter()->column_width(32);
}

/// CLI11 has no long names with one dash.
std::string respell(const std::string& word) {
  if (!word.starts_with("-np")) return word;
  return concat("--num-proc", word.size() > 3 && word[3] != '=' ? "=" : "", word.substr(3));
}

/// Removes the launcher's own words from the front, which leaves the command.
Words take_flags(const CLI::App& app, Words& words) {
  Words flags;
  auto word = words.begin();
  while (word != words.end() && word->starts_with('-')) {
    const std::string flag = respell(*word++);
    if (flag == "--") break;
    flags.push_back(flag);
    const std::string name = flag.substr(0, flag.starts_with("--") ? flag.find('=') : 2);
    const CLI::Option* option = app.get_option_no_throw(name);
    if (option == nullptr) refuse(concat("unknown option '", flag, "'"));
    if (name != flag || option->get_items_expected_max() == 0) continue;
    if (word == words.end()) refuse(concat(words.back(), " needs a value"));
    flags.push_back(*word++);
  }
  words.erase(words.begin(), word);
  return flags;
}

Options check(const Flags& flags, Words command) {
  if (!flags.workers && !flags.hosts)
    refuse("say how many workers to start, as in: roundel run -np 2 COMMAND");
  std::optional<uint32_t> workers;
  if (flags.workers) workers = parse_count("-np", *flags.workers, flags.hosts ? kMaxWorkers : kMaxSlots);
  Options options{.hosts = parse_host_list(flags.hosts.value_or(concat("localhost:", workers.value_or(1)))),
                  .command = std::move(command),
                  .verbose = flags.verbose};
  if (workers) options.hosts = fill_slots(std::move(options.hosts), *workers);
  if (flags.ssh_port) options.ssh.port = parse_count("--ssh-port", *flags.ssh_port, kMaxPort);
  if (flags.identity_file) {
    if (::access(flags.identity_file->c_str(), R_OK) != 0) {
      const std::string why = errno_text(errno);
      refuse(concat("cannot read the SSH identity file '", *flags.identity_file, "': ", why));
    }
    options.ssh.identity_file = *flags.identity_file;
  }
  if (flags.start_timeout) {
    options.start_timeout =
        std::chrono::seconds(parse_count("--start-timeout", *flags.start_timeout, kMaxTimeoutSeconds));
  }
  if (options.command.empty()) refuse("there is no command to run; put it after the options");
  return options;
}

Reply run_usage_error(const char* cause) {
  return {kUsageStatus, concat("roundel: ", cause, "\nSee `roundel run --help`.\n")};
}

Request parse_run(Words words) {
  Flags flags;
  CLI::App app(kRunHelp, "roundel run");
  declare(app, flags);
  try {
    Words own = take_flags(app, words);
    std::reverse(own.begin(), own.end());
    app.parse(own);
    if (flags.version) return Reply{0, kVersion};
    return check(flags, std::move(words));
  } catch (const CLI::CallForHelp&) {
    return Reply{0, app.help()};
  } catch (const CLI::ParseError& error) {
    return run_usage_error(error.what());
  } catch (const Failure& error) {
    return run_usage_error(error.what());
  }
}

}  // namespace

Request parse_command_line(const Words& arguments) {
  if (arguments.empty()) return Reply{kUsageStatus, kOverview};
  const std::string& first = arguments.front();
  if (first == "run") return parse_run({arguments.begin() + 1, arguments.end()});
  if (first == "agent" && arguments.size() == 1) return ServeAgent{};
  if (first == "--version" || first == "-v") return Reply{0, kVersion};
  const std::string& unknown = arguments[first == "agent" ? 1 : 0];
  if (unknown == "--help" || unknown == "-h") return Reply{0, kOverview};
  return Reply{kUsageStatus, concat("roundel: '", unknown, "' is not expected here\n", kOverview)};
}

}  // namespace roundel::launcher
