#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "control/protocol.h"

namespace roundel::launcher {

/// The opaque IDs, such as NCCL's, that the members of one generation publish and fetch. The first value
/// under a key stands, and whatever names another generation is dropped. Does no I/O.
class IdBoard {
 public:
  /// Forgets the previous generation.
  void begin(Generation generation);

  /// Returns the hosts that have been waiting for this value.
  [[nodiscard]] std::vector<uint32_t> publish(Generation generation, const std::string& key,
                                              std::string value);

  /// The value, if it is there. Otherwise publish() will name the host.
  [[nodiscard]] std::optional<std::string> fetch(Generation generation, const std::string& key,
                                                 uint32_t host);

 private:
  struct Entry {
    std::optional<std::string> value;
    std::vector<uint32_t> waiting_hosts;
  };

  Generation generation_;
  std::map<std::string, Entry> entries_;
};

}  // namespace roundel::launcher
