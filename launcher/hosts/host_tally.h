#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "launcher/hosts/host_entry.h"

namespace roundel::launcher {

/// Turns the entries of a hostfile or of -H into hosts, in order of first mention, and checks the limits. A
/// name without slots has one for each GPU. If it is repeated, it has one for each mention, as in the node
/// files of PBS and LSF.
class HostTally {
 public:
  explicit HostTally(Notes& notes) : notes_(notes) {}

  /// `place` is where the entry stands, such as "hosts.txt:3". Throws a Failure, which does not name it.
  void add(const HostEntry& entry, std::string_view place);

  [[nodiscard]] const std::vector<Host>& hosts() const { return hosts_; }

 private:
  struct Mention {
    size_t host = 0;  ///< Index in hosts_.
    bool gave_slots = false;
  };

  void add_again(const Mention& first, const Host& traits);

  Notes& notes_;
  bool has_doubted_ = false;
  std::vector<Host> hosts_;
  std::unordered_map<std::string, Mention> first_mentions_;
  uint32_t slots_ = 0;
};

}  // namespace roundel::launcher
