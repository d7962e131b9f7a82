#include "bench/simulator/options.h"

#include <cmath>
#include <cstdlib>
#include <map>
#include <sstream>
#include <stdexcept>

#include "common/concat.h"

namespace roundel::simulator {

const char* const kUsage = R"(usage: simulate [OPTION]...

Shows the plan that a job takes for a collective between hosts, and predicts its time. See docs/algorithms.md.

  --hosts LIST           such as 1024x8 for 1,024 hosts of 8 ranks, or 3x8+1x2
                         (default: 16, 128, 1000, 1021 and 1024 hosts, of 8 ranks and of 1)
  --operation LIST       allreduce (default), reducescatter, allgather, broadcast, alltoall
  --sizes LIST           of the whole tensor, such as 8,64KiB (default: each power of 2 from 8 to 1GiB)
  --type TYPE            float32 (default), float64, float16, bfloat16
  --reproducible         add in rank order
  --check                also check the results, which takes time and memory for every step of every rank
  --effort STEPS         simulate only a part of what has more steps (default: 1e6)
  --json                 print a line of JSON for each row
  --network LIST         default: 25 Gbit/s and 25 us; slow: 10 Gbit/s and 100 us; fast: 100 Gbit/s and 10 us

These change the networks. Times are in seconds, and bandwidths in bytes a second.

  --latency, --bandwidth of the links
  --overhead             a core's time for sending a message, or for receiving one (default: 3e-6)
  --socket-bandwidth     of a core that writes to a socket, or reads from one (default: 5e9)
  --copy-bandwidth       of a core that copies or adds (default: 10e9)
  --cores                that all hosts share (default: one for each rank)
)";

namespace {

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> words;
  std::istringstream stream(text + separator);
  for (std::string word; std::getline(stream, word, separator);) words.push_back(word);
  return words;
}

double positive_number(const std::string& word) {
  char* end = nullptr;
  const double number = std::strtod(word.c_str(), &end);
  if (*end != 0 || !std::isfinite(number) || number <= 0)
    throw std::invalid_argument(concat("'", word, "' is not a positive number"));
  return number;
}

size_t whole_number(const std::string& word, size_t most) {
  const double number = positive_number(word);
  if (number != std::floor(number) || number > static_cast<double>(most))
    throw std::invalid_argument(concat("'", word, "' is not a whole number up to ", most));
  return static_cast<size_t>(number);
}

template <class Meaning>
Meaning one_of(const std::string& word, const std::map<std::string, Meaning>& choices) {
  if (const auto found = choices.find(word); found != choices.end()) return found->second;
  std::string names;
  for (const auto& [name, meaning] : choices) names += (names.empty() ? "" : ", ") + name;
  throw std::invalid_argument(concat("'", word, "' is not one of ", names));
}

constexpr std::array kUnits{"B", "KiB", "MiB", "GiB"};

size_t parse_size(const std::string& word) {
  for (size_t unit = kUnits.size(); unit-- > 0;) {
    const std::string name = kUnits[unit];
    if (word.ends_with(name))
      return whole_number(word.substr(0, word.size() - name.size()), size_t{1} << (40 - 10 * unit))
             << 10 * unit;
  }
  return whole_number(word, size_t{1} << 40);
}

std::string every_size() {
  std::string list;
  for (int power = 3; power <= 30; ++power)
    list += concat(list.empty() ? "" : ",", 1 << power % 10, kUnits[power / 10]);
  return list;
}

std::vector<int> parse_hosts(const std::string& word) {
  std::vector<int> sizes;
  for (const std::string& part : split(word, '+')) {
    const std::vector<std::string> factors = split(part, 'x');
    if (factors.size() != 2)
      throw std::invalid_argument(concat("'", part, "' is not HOSTSxRANKS, such as 16x8"));
    sizes.insert(sizes.end(), whole_number(factors[0], 100'000),
                 static_cast<int>(whole_number(factors[1], 1024)));
  }
  if (sizes.size() < 2) throw std::invalid_argument("one host needs no schedule; give two or more");
  return sizes;
}

Operation parse_operation(const std::string& word) {
  return one_of<Operation>(word, {{"allreduce", Operation::kAllreduce},
                                  {"reducescatter", Operation::kReducescatter},
                                  {"allgather", Operation::kAllgather},
                                  {"broadcast", Operation::kBroadcast},
                                  {"alltoall", Operation::kAlltoall}});
}

Cluster parse_network(const std::string& word) {
  return one_of<Cluster>(word, {{"default", {}}, {"slow", {100e-6, 1.25e9}}, {"fast", {10e-6, 12.5e9}}});
}

template <class Meaning>
void parse_list(const std::string& list, Meaning (*parse)(const std::string&), Options::List<Meaning>& to) {
  to.clear();
  for (const std::string& word : split(list, ',')) to.emplace_back(word, parse(word));
}

}  // namespace

Options parse_options(std::span<const std::string> words) {
  Options options;
  parse_list("16x8,128x8,1000x8,1021x8,1024x8,16x1,128x1,1000x1,1021x1,1024x1", parse_hosts, options.hosts);
  parse_list("default", parse_network, options.networks);
  parse_list("allreduce", parse_operation, options.operations);
  parse_list(every_size(), parse_size, options.sizes);
  const std::map<std::string, bool*> switches{{"--reproducible", &options.is_reproducible},
                                              {"--check", &options.checks},
                                              {"--json", &options.prints_json},
                                              {"--help", &options.wants_help}};
  const std::map<std::string, double Cluster::*> figures{{"--latency", &Cluster::latency},
                                                         {"--bandwidth", &Cluster::bandwidth},
                                                         {"--overhead", &Cluster::overhead},
                                                         {"--socket-bandwidth", &Cluster::socket_bandwidth},
                                                         {"--copy-bandwidth", &Cluster::copy_bandwidth}};
  std::vector<std::pair<double Cluster::*, double>> changes;
  int cores = 0;
  for (size_t index = 0; index < words.size(); ++index) {
    const std::string& flag = words[index];
    const auto value = [&]() -> const std::string& {
      if (++index == words.size()) throw std::invalid_argument(flag + " needs a value");
      return words[index];
    };
    if (switches.contains(flag)) {
      *switches.at(flag) = true;
    } else if (figures.contains(flag)) {
      changes.emplace_back(figures.at(flag), positive_number(value()));
    } else if (flag == "--hosts") {
      parse_list(value(), parse_hosts, options.hosts);
    } else if (flag == "--network") {
      parse_list(value(), parse_network, options.networks);
    } else if (flag == "--operation") {
      parse_list(value(), parse_operation, options.operations);
    } else if (flag == "--sizes") {
      parse_list(value(), parse_size, options.sizes);
    } else if (flag == "--type") {
      options.type = one_of<DataType>(value(), {{"float32", DataType::kFloat32},
                                                {"float64", DataType::kFloat64},
                                                {"float16", DataType::kFloat16},
                                                {"bfloat16", DataType::kBfloat16}});
    } else if (flag == "--effort") {
      options.effort = whole_number(value(), size_t{1} << 50);
    } else if (flag == "--cores") {
      cores = static_cast<int>(whole_number(value(), 1 << 20));
    } else {
      throw std::invalid_argument(concat("unknown option '", flag, "'"));
    }
  }
  for (auto& [name, cluster] : options.networks) {
    for (const auto& [figure, number] : changes) cluster.*figure = number;
    cluster.cores = cores;
  }
  return options;
}

}  // namespace roundel::simulator
