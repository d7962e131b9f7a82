#include "settings.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <stdexcept>

#include "common/concat.h"
#include "options.h"

namespace roundel::bench {
namespace {

constexpr size_t kMostBytes = size_t{1} << 40;
constexpr size_t kDefaultMaxBytes = size_t{64} << 20;
constexpr size_t kMostCount = 1'000'000'000;

constexpr std::array<Operation, 6> kOperations = {{
    {"allreduce", Kind::kAllreduce},
    {"allgather", Kind::kAllgather},
    {"broadcast", Kind::kBroadcast},
    {"alltoall", Kind::kAlltoall},
    {"reducescatter", Kind::kReducescatter},
    {"barrier", Kind::kBarrier},
}};

constexpr std::array<Reduction, 6> kReductions = {{
    {"sum", ROUNDEL_SUM},
    {"average", ROUNDEL_AVERAGE},
    {"min", ROUNDEL_MIN},
    {"max", ROUNDEL_MAX},
    {"product", ROUNDEL_PRODUCT},
    {"adasum", ROUNDEL_ADASUM},
}};

template <class... Pieces>
[[noreturn]] void refuse(const Pieces&... pieces) {
  throw std::invalid_argument(concat(pieces...));
}

/// The text of each option that takes a value: the user's, or the default if there is one.
using Values = std::map<std::string, std::optional<std::string>>;

template <class Named>
std::vector<Named> choose(const std::string& option, std::string_view list, std::span<const Named> known) {
  if (list == "all") return {known.begin(), known.end()};
  std::vector<Named> chosen;
  for (size_t start = 0; start <= list.size();) {
    const std::string_view name = list.substr(start, list.find(',', start) - start);
    const auto found = std::ranges::find(known, name, &Named::name);
    if (found == known.end()) {
      std::string names;
      for (const Named& one : known) names += concat(one.name, ", ");
      refuse(option, " has no '", name, "'; choose from ", names, "or all");
    }
    if (std::ranges::count(chosen, name, &Named::name) == 0) chosen.push_back(*found);
    start += name.size() + 1;
  }
  return chosen;
}

size_t parse_number(const std::string& option, std::string_view text, size_t least) {
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || number < least || number > kMostCount) {
    refuse(option, " takes a whole number from ", least, " to ", kMostCount, ", not '", text, "'");
  }
  return number;
}

size_t parse_size(const std::string& option, std::string_view text) {
  static const std::map<std::string_view, int> kShifts = {{"", 0},   {"B", 0},    {"K", 10}, {"KiB", 10},
                                                          {"M", 20}, {"MiB", 20}, {"G", 30}, {"GiB", 30}};
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  const auto unit = kShifts.find({end, text.end()});
  if (error != std::errc() || unit == kShifts.end() || number == 0 || number > kMostBytes >> unit->second) {
    refuse(option, " takes a size from 1 to 1024G, as in 8, 64K or 16MiB, not '", text, "'");
  }
  return number << unit->second;
}

/// Why the library has no such reduction, or nothing if it has.
std::string_view objection(Kind kind, const ElementType& type, roundel_reduce_op op) {
  if (op == ROUNDEL_ADASUM && kind != Kind::kAllreduce) return "adasum is for allreduce only";
  if (op == ROUNDEL_ADASUM && type.epsilon == 0) return "adasum needs a floating type";
  if (op == ROUNDEL_AVERAGE && type.dtype == ROUNDEL_BOOL) return "bool has no average";
  return {};
}

std::vector<Subject> combine(const std::vector<Operation>& operations, const std::vector<ElementType>& types,
                             const std::vector<Reduction>& reductions) {
  std::vector<Subject> subjects;
  std::string_view last_objection;
  for (const Operation& operation : operations) {
    for (const ElementType& type : types) {
      if (operation.kind != Kind::kAllreduce && operation.kind != Kind::kReducescatter) {
        subjects.push_back({operation, type, std::nullopt});
        if (operation.kind == Kind::kBarrier) break;
        continue;
      }
      for (const Reduction& reduction : reductions) {
        last_objection = objection(operation.kind, type, reduction.op);
        if (last_objection.empty()) subjects.push_back({operation, type, reduction});
      }
    }
  }
  if (subjects.empty()) refuse("there is nothing to time: ", last_objection);
  return subjects;
}

void require_in_place_forms(const std::vector<Subject>& subjects) {
  for (const Subject& subject : subjects) {
    const auto& [name, kind] = subject.operation;
    if (kind != Kind::kAllreduce && kind != Kind::kBroadcast) {
      refuse("--in-place is for allreduce and broadcast, not ", name);
    }
  }
}

}  // namespace

std::string help() {
  constexpr size_t kHelpColumn = 21;
  std::string text = concat("Usage: roundel-bench [options]\n\n", kPurpose,
                            "It is the worker that `roundel bench` starts for each rank.\n\nOptions:\n");
  for (const Option& option : kOptions) {
    std::string line = concat("  ", option.name, ' ', option.value);
    line.resize(kHelpColumn, ' ');
    text += concat(line, option.help, '\n');
  }
  return concat(text, kRemarks);
}

Settings parse_settings(std::span<const std::string> arguments) {
  Settings settings;
  Values values = {{"--operation", "allreduce"}, {"--type", "float32"}, {"--reduction", "sum"},
                   {"--min-bytes", "8"},         {"--max-bytes", {}},   {"--factor", "2"},
                   {"--iterations", {}},         {"--root", "0"}};
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    const size_t equals = word.find('=');
    const auto option = values.find(word.substr(0, equals));
    if (word == "--in-place") {
      settings.in_place = true;
    } else if (word == "--shared-buffers") {
      settings.shared_buffers = true;
    } else if (option == values.end()) {
      refuse("unknown option '", word, "'");
    } else if (equals != std::string::npos) {
      option->second = word.substr(equals + 1);
    } else if (++i < arguments.size()) {
      option->second = arguments[i];
    } else {
      refuse(word, " needs a value");
    }
  }
  const auto read = [&](auto parse, const std::string& option, auto... more) {
    return parse(option, values.at(option).value_or(""), more...);
  };

  settings.subjects = combine(read(choose<Operation>, "--operation", kOperations),
                              read(choose<ElementType>, "--type", element_types()),
                              read(choose<Reduction>, "--reduction", kReductions));
  if (settings.in_place) require_in_place_forms(settings.subjects);
  if (values.at("--iterations")) settings.iterations = read(parse_number, "--iterations", 1);
  settings.root = read(parse_number, "--root", 0);

  const size_t factor = read(parse_number, "--factor", 2);
  const size_t first = read(parse_size, "--min-bytes");
  const size_t last =
      values.at("--max-bytes") ? read(parse_size, "--max-bytes") : std::max(first, kDefaultMaxBytes);
  if (last < first) refuse("--max-bytes (", last, ") is less than --min-bytes (", first, ")");
  settings.sizes = {first};
  while (settings.sizes.back() <= last / factor) settings.sizes.push_back(settings.sizes.back() * factor);
  return settings;
}

void check_ranks(const Settings& settings, size_t ranks) {
  if (settings.root >= ranks) refuse("--root is ", settings.root, ", but the last rank is ", ranks - 1);
}

void check_arguments(std::span<const std::string> arguments, size_t ranks) {
  check_ranks(parse_settings(arguments), ranks);
}

}  // namespace roundel::bench
