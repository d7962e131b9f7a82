#pragma once

#include <algorithm>

#include "launcher/hosts/address_book.h"
#include "launcher/membership/events.h"
#include "proto/agent.pb.h"

// What an agent says of its host and workers, in the launcher's own types.

namespace roundel::launcher {

[[nodiscard]] inline AddressBook::Entry address_entry(const wire::Prepared& prepared) {
  AddressBook::Entry entry{
      .addresses = {prepared.addresses().begin(), prepared.addresses().end()},
      .port = prepared.port(),
      .machine = prepared.machine(),
      .chosen_interfaces = {prepared.chosen_interfaces().begin(), prepared.chosen_interfaces().end()}};
  for (int i = 0; i < std::min(prepared.addresses_size(), prepared.interfaces_size()); ++i)
    entry.interfaces[prepared.addresses(i)] = prepared.interfaces(i);
  entry.master_port = prepared.master_port();
  entry.default_interface = prepared.default_interface();
  return entry;
}

[[nodiscard]] inline event::Joined joined_event(uint32_t host, const wire::Joined& joined) {
  const wire::Progress& progress = joined.progress();
  return {{host, joined.slot()},
          {progress.keeps_state(), {Generation::of(progress), progress.sequence()}, progress.steps_lost()}};
}

[[nodiscard]] inline event::Left left_event(uint32_t host, Generation generation, const wire::Left& left) {
  event::Left::Cause cause = event::Left::Cause::kFault;
  if (left.cause() == wire::Leave::CHOICE) cause = event::Left::Cause::kChoice;
  if (left.cause() == wire::Leave::CONSEQUENCE) cause = event::Left::Cause::kConsequence;
  return {{host, left.slot()}, generation, cause, left.reason()};
}

[[nodiscard]] inline event::Ended ended_event(uint32_t host, const wire::Ended& ended) {
  return {{host, ended.slot()},  static_cast<int>(ended.status()),
          ended.reason(),        ended.stopped(),
          ended.aborted(),       ended.signal(),
          ended.out_of_memory(), ended.batch()};
}

}  // namespace roundel::launcher
