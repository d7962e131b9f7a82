#include "launcher/view/exposer.h"

#include <algorithm>
#include <memory>

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

namespace roundel::launcher {
namespace {

struct Exposer {
  explicit Exposer(const char* address) : server(address) { server.RegisterCollectable(registry); }

  prometheus::Gauge& gauge(const char* name, const char* help) const {
    return prometheus::BuildGauge().Name(name).Help(help).Register(*registry).Add({});
  }
  prometheus::Counter& counter(const char* name, const char* help) const {
    return prometheus::BuildCounter().Name(name).Help(help).Register(*registry).Add({});
  }

  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  prometheus::Gauge& workers = gauge("roundel_workers", "Workers that have a rank");
  prometheus::Gauge& hosts = gauge("roundel_hosts", "Hosts of those workers");
  prometheus::Gauge& generation = gauge("roundel_generation", "How often the job has formed its ring");
  prometheus::Counter& commits = counter("roundel_commits_total", "The number of the newest commit");
  prometheus::Counter& bytes =
      counter("roundel_collective_bytes_total", "Bytes that the workers have given to collective operations");
  prometheus::Counter& recoveries = counter("roundel_recoveries_total", "Failures that the job has survived");
  prometheus::Histogram& recovery_time =
      prometheus::BuildHistogram()
          .Name("roundel_recovery_seconds")
          .Help("From the news of a failure until all workers had the state")
          .Register(*registry)
          .Add({}, prometheus::Histogram::BucketBoundaries{0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300});
  prometheus::Exposer server;
};

void raise_to(prometheus::Counter& counter, uint64_t value) {
  counter.Increment(std::max(static_cast<double>(value) - counter.Value(), 0.0));
}

void* open(const char* address) {
  try {
    return new Exposer(address);
  } catch (const std::exception&) {
    return nullptr;
  }
}

void update(void* handle, const Figures* figures) {
  Exposer& exposer = *static_cast<Exposer*>(handle);
  exposer.workers.Set(static_cast<double>(figures->workers));
  exposer.hosts.Set(static_cast<double>(figures->hosts));
  exposer.generation.Set(static_cast<double>(figures->generation));
  raise_to(exposer.commits, figures->commits);
  raise_to(exposer.bytes, figures->bytes);
}

void note_recovery(void* handle, double seconds) {
  Exposer& exposer = *static_cast<Exposer*>(handle);
  exposer.recoveries.Increment();
  exposer.recovery_time.Observe(seconds);
}

void close(void* handle) { delete static_cast<Exposer*>(handle); }

}  // namespace

extern "C" [[gnu::visibility("default")]] const ExposerCalls roundel_exposer_calls{open, update,
                                                                                   note_recovery, close};

}  // namespace roundel::launcher
