#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace roundel::launcher {

/// Finds the hosts that are one machine. Each numbers its workers from 0, so they may pick the same GPUs.
/// Only such hosts are asked for theirs. Does no I/O.
class SharedMachines {
 public:
  struct Entry {
    std::string name;
    uint32_t slots = 0;
    std::string machine;                 ///< Equal for hosts that share a kernel. Empty if it is unknown.
    std::vector<std::string> addresses;  ///< They tell a machine's containers apart.
  };

  struct Gpus {
    std::vector<std::string> uuids;  ///< By slot.
    bool may_share = false;
  };

  struct Ruling {
    uint32_t host = 0;
    std::string refusal = {};  ///< If it is empty, the host may be used.
    std::string warning = {};
  };

  /// Pods and nodes are not listed by the user, so it is no slip if two without GPUs are one machine.
  /// Kubernetes may share a GPU between pods on purpose, so they only get a warning.
  SharedMachines(bool are_listed, bool are_pods) : are_listed_(are_listed), are_pods_(are_pods) {}

  /// Returns the hosts that must be asked for their GPUs now.
  [[nodiscard]] std::vector<uint32_t> enter(uint32_t host, Entry entry);
  /// For a host that has workers already, and gets no ruling.
  void adopt(uint32_t host, Entry entry);
  void note_gpus(uint32_t host, Gpus gpus);
  void forget(uint32_t host);

  /// Each host that has entered gets one, when its machine's hosts have answered. One that is refused is
  /// forgotten.
  [[nodiscard]] std::optional<Ruling> next_ruling();

 private:
  struct Known : Entry {
    bool is_accepted = false;
    bool is_asked = false;
    std::optional<Gpus> gpus = {};
  };

  /// The other hosts of its machine.
  [[nodiscard]] std::vector<uint32_t> neighbours(uint32_t host) const;
  [[nodiscard]] Ruling rule(uint32_t host) const;

  bool are_listed_;
  bool are_pods_;
  std::map<uint32_t, Known> hosts_;
  std::multimap<std::string, uint32_t> by_machine_;
  std::vector<uint32_t> waiting_;
};

}  // namespace roundel::launcher
