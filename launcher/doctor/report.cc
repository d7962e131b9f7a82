#include "launcher/doctor/report.h"

#include <algorithm>
#include <array>
#include <cstdio>

#include "common/concat.h"
#include "control/signals.h"
#include "launcher/text/plain_lines.h"

namespace roundel::launcher {
namespace {

constexpr const char* kUnknown = "-";

/// Numbers the faults as the tables come to them.
class FaultList {
 public:
  /// Returns what its cell shows.
  std::string add(const std::string& fault, const std::vector<std::string>& evidence = {}) {
    text_ += concat("FAULT ", ++count_, ": ", fault, '\n', behind_margin("  | ", evidence));
    return concat("FAULT ", count_);
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  size_t count_ = 0;
  std::string text_;
};

/// With three digits, in the first of `units` that needs no more. Each is 1000 of the one before.
std::string figure(double value, const std::array<const char*, 3>& units) {
  if (value <= 0) return kUnknown;
  size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < units.size(); ++unit) value /= 1000;
  const int decimals = value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  std::array<char, 32> digits{};
  std::snprintf(digits.data(), digits.size(), "%.*f", decimals, value);
  return concat(digits.data(), ' ', units[unit]);
}

std::string host_table(const char* title, const std::vector<Report::Host>& hosts, FaultList& faults) {
  Row heading{title};
  for (const Report::Host& host : hosts) {
    for (const Report::Check& check : host.checks) {
      if (std::count(heading.begin(), heading.end(), check.subject) == 0) heading.push_back(check.subject);
    }
  }
  std::vector<Row> rows{heading};
  for (const Report::Host& host : hosts) {
    Row& row = rows.emplace_back(heading.size(), kUnknown);
    row.front() = host.name;
    for (const Report::Check& check : host.checks) {
      std::string& cell = row[std::find(heading.begin(), heading.end(), check.subject) - heading.begin()];
      if (!check.result.empty()) cell = check.result;
      if (!check.fault.empty()) cell = faults.add(check.fault, check.evidence);
    }
  }
  return align(rows);
}

bool is_shown(const Report::Link& link) { return link.neighbours || !link.fault.empty(); }

std::string link_table(const Report& report, FaultList& faults) {
  std::vector<Row> rows{{"FROM", "TO", "ADDRESS", "ROUND TRIP", "BANDWIDTH"}};
  for (const Report::Link& link : report.links) {
    if (!is_shown(link)) continue;
    Row row{report.hosts[link.from].name, report.hosts[link.to].name,
            link.address.empty() ? kUnknown : link.address,
            figure(link.round_trip_seconds * 1e6, {"us", "ms", "s"}),
            figure(link.bytes_per_second * 8 / 1e3, {"kbit/s", "Mbit/s", "Gbit/s"})};
    if (!link.fault.empty()) {
      const size_t failed_step = link.address.empty() ? 2 : link.round_trip_seconds <= 0 ? 3 : 4;
      row[failed_step] = faults.add(link.fault);
    }
    rows.push_back(std::move(row));
  }
  return rows.size() > 1 ? '\n' + align(rows) : "";
}

}  // namespace

size_t Report::count_faults() const {
  const auto is_faulty = [](const auto& each) { return !each.fault.empty(); };
  size_t count = std::count_if(links.begin(), links.end(), is_faulty);
  for (const std::vector<Host>* table : {&hosts, &gpu_hosts}) {
    for (const Host& host : *table) count += std::ranges::count_if(host.checks, is_faulty);
  }
  return count;
}

std::string Report::describe() const {
  FaultList faults;
  std::string text = host_table("HOST", hosts, faults);
  if (!gpu_hosts.empty()) text += '\n' + host_table("ON", gpu_hosts, faults);
  if (!gpus.empty()) text += '\n' + align(gpus);
  text += link_table(*this, faults);
  const size_t count = count_faults();
  if (count > 0 || !notices.empty()) text += '\n' + faults.text();
  for (const std::string& notice : notices) text += concat("NOTICE: ", notice, '\n');
  if (signal != 0) return concat(text, "\nStopped by ", signal_name(signal), " before all was checked.\n");
  return concat(text, "\nChecked ", counted(hosts.size(), "host"), " and ",
                counted(std::count_if(links.begin(), links.end(), is_shown), "link"), ": ",
                count == 0 ? "no faults" : counted(count, "fault"),
                notices.empty() ? "" : ", " + counted(notices.size(), "notice"), ".\n");
}

std::vector<Report::Link> plan_links(const std::vector<uint32_t>& ring) {
  std::vector<Report::Link> links;
  if (ring.size() < 2) return links;
  for (size_t i = 0; i < ring.size(); ++i) {
    const uint32_t next = ring[(i + 1) % ring.size()];
    links.push_back({.from = ring[i], .to = next});
    if (i > 0 && next != ring.front())
      links.push_back({.from = ring[i], .to = ring.front(), .neighbours = false});
  }
  return links;
}

}  // namespace roundel::launcher
