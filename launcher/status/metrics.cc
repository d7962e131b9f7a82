#include "launcher/status/metrics.h"

#include <algorithm>
#include <numeric>

#include "common/failure.h"
#include "control/tcp.h"

namespace roundel::launcher {
namespace {

double seconds(Duration time) { return std::chrono::duration<double>(time).count(); }

std::string heading(const char* name, const char* type, const char* help) {
  return concat("# HELP ", name, ' ', help, "\n# TYPE ", name, ' ', type, '\n');
}

std::string single(const char* name, const char* type, const char* help, uint64_t value) {
  return concat(heading(name, type, help), name, ' ', value, '\n');
}

std::string histogram(const char* name, const char* help, const std::vector<Duration>& times) {
  std::string text = heading(name, "histogram", help);
  for (const int limit : {10, 30, 100, 300, 1'000, 3'000, 10'000, 30'000, 100'000, 300'000}) {
    const auto within = std::ranges::count_if(times, [&](Duration time) { return time.count() <= limit; });
    text += concat(name, "_bucket{le=\"", seconds(Duration(limit)), "\"} ", within, '\n');
  }
  return concat(text, name, "_bucket{le=\"+Inf\"} ", times.size(), '\n', name, "_count ", times.size(), '\n',
                name, "_sum ", seconds(std::reduce(times.begin(), times.end())), '\n');
}

std::string http_response(const char* status, const std::string& body) {
  return concat("HTTP/1.1 ", status, "\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8",
                "\r\nConnection: close\r\nContent-Length: ", body.size(), "\r\n\r\n", body);
}

}  // namespace

Metrics::Metrics(EventLoop& loop, const std::string& address) {
  const auto answer = [this](const std::string& request, int /*socket*/,
                             const QueryServer::Respond& respond) {
    const bool is_scrape = request.starts_with("GET /metrics ") || request.starts_with("GET /metrics?");
    respond(is_scrape ? http_response("200 OK", page()) : http_response("404 Not Found", "GET /metrics\n"));
  };
  try {
    for (Fd& socket : bind_named(address)) {
      servers_.emplace_back(loop, std::move(socket),
                            QueryServer::Protocol{"\r\n\r\n", [](int /*socket*/) { return true; }, answer});
    }
  } catch (const Failure& failure) {
    throw Failure(failure.kind(), "cannot serve metrics on ", address, ": ", failure.what(),
                  "; give --metrics-port a free port, and an address of this host");
  }
}

std::string Metrics::page() const {
  return concat(
      single("roundel_workers", "gauge", "Workers that have a rank", figures_.workers),
      single("roundel_hosts", "gauge", "Hosts of those workers", figures_.hosts),
      single("roundel_spares", "gauge", "Spares that are ready to take over a rank", figures_.spares),
      single("roundel_generation", "gauge", "How often the job has formed its ring", figures_.generation),
      single("roundel_commits_total", "counter", "The number of the newest commit", figures_.commits),
      single("roundel_collective_bytes_total", "counter",
             "Bytes that the workers have given to collective operations", figures_.bytes),
      single("roundel_recoveries_total", "counter", "Failures that the job has survived", recoveries_.size()),
      histogram("roundel_recovery_seconds",
                "From the news of a failure until all workers had the state and their communicators",
                recoveries_));
}

}  // namespace roundel::launcher
