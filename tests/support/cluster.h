#pragma once

#include <catch2/catch.hpp>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "collectives/group.h"

namespace roundel::tests {

/// Workers per host.
using Hosts = std::vector<int>;

/// One host, several, uneven ones, and counts that are no power of two.
[[nodiscard]] std::vector<Hosts> varied_layouts();
/// "3+1+2".
[[nodiscard]] std::string name_of(const Hosts& hosts);

/// Threads as ranks, with real shared memory and real TCP connections on loopback. All ranks of a host use
/// one mapping, so ThreadSanitizer sees how they order their accesses.
class Cluster {
 public:
  class Rank : public collectives::Provider {
   public:
    Rank(Cluster& cluster, int rank) : cluster_(cluster), rank_(rank) {}

    [[nodiscard]] int rank() const { return rank_; }
    [[nodiscard]] int size() const { return cluster_.size_; }
    [[nodiscard]] collectives::Layout layout() const;

    std::shared_ptr<collectives::shm::Mapping> segment(const std::string& label, size_t bytes,
                                                       int users) override;
    [[nodiscard]] const collectives::shm::Heap* heap() const override { return nullptr; }
    std::vector<Fd> links(const std::string& label, std::span<const int> ranks) override;
    void request_link(const std::string& label, int rank, OnLink on_link) override {
      on_link(std::move(links(label, {&rank, 1})[0]), "");
    }

   private:
    Cluster& cluster_;
    int rank_;
  };

  explicit Cluster(Hosts hosts);

  [[nodiscard]] int size() const { return size_; }

  /// Runs `body` as every rank. The test fails with whatever a rank throws, after `on_failure` has been
  /// called to free the others.
  void run(const std::function<void(Rank&)>& body, const std::function<void()>& on_failure);

  /// Runs `body` as every member of a group of all ranks.
  void run_group(const std::function<void(collectives::Group&)>& body);

  [[nodiscard]] collectives::Alarm& alarm() { return alarm_; }

 private:
  Hosts hosts_;
  int size_;
  collectives::Alarm alarm_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<collectives::shm::Mapping>> segments_;
  std::map<std::string, Fd> far_ends_;
};

/// Catch2's assertions are not for threads, so ranks throw.
void expect(bool condition, const std::string& what);

}  // namespace roundel::tests
