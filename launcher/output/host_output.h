#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <utility>

#include "launcher/output/console.h"
#include "launcher/output/line_tagger.h"

namespace roundel::launcher {

/// Shows the output of one host's workers, each line behind "[rank]<stdout>:" or "[rank]<stderr>:" on the
/// launcher's stream of that name. Use it on the loop's thread.
class HostOutput {
 public:
  explicit HostOutput(Console& console) : console_(console) {}

  /// Empty `bytes` end that stream. `done` is called when the console has written the lines that they
  /// complete.
  void show(uint32_t rank, bool is_stderr, std::string_view bytes, Callback done);

  /// Shows every unfinished line: no more will come from this host.
  void flush();

 private:
  Console& console_;
  std::map<std::pair<uint32_t, int>, LineTagger> streams_;  ///< By rank and descriptor.
};

}  // namespace roundel::launcher
