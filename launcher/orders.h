#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "control/event_loop.h"
#include "launcher/hosts/address_book.h"
#include "launcher/hosts/placement.h"
#include "launcher/membership/actions.h"
#include "launcher/options.h"

namespace roundel::launcher {

inline constexpr Duration kHeartbeat{1'000};
/// How long launcher and agent each put up with the other's silence.
inline constexpr Duration kSilenceLimit{60'000};
/// From the signal that asks a worker to stop until SIGKILL.
inline constexpr Duration kGracePeriod{5'000};

/// Words the launcher's orders for one job. Each result is a serialised ToAgent of proto/agent.proto.
class Orders {
 public:
  /// Keeps both references. Makes the job's token, and reads this process's directory and environment.
  /// Throws Failure.
  Orders(const Options& options, const AddressBook& addresses);

  /// Whether the hosts may be different machines. If not, the job uses loopback alone and needs no probes.
  [[nodiscard]] bool spans_machines() const { return spans_machines_; }

  [[nodiscard]] std::string setup(uint32_t host) const;
  [[nodiscard]] std::string probe(uint32_t host) const;
  [[nodiscard]] std::string start(uint32_t host, uint32_t master_port) const;
  [[nodiscard]] std::string formation(const action::Form& form) const;

  [[nodiscard]] static std::string refuse(const action::Refuse& refuse);
  [[nodiscard]] static std::string abort(const action::Abort& abort);
  [[nodiscard]] static std::string stop(uint32_t host, const action::Stop& stop);
  [[nodiscard]] static std::string id(Generation generation, const std::string& key,
                                      const std::string& value);
  [[nodiscard]] static std::string signal(int number);
  [[nodiscard]] static std::string finish();
  [[nodiscard]] static std::string heartbeat() { return {}; }

 private:
  const Options& options_;
  const AddressBook& addresses_;
  std::vector<std::vector<Place>> places_;
  std::string token_;
  std::string directory_;
  bool spans_machines_;
};

}  // namespace roundel::launcher
