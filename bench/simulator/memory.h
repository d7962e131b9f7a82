#pragma once

#include "bench/simulator/interval_map.h"
#include "bench/simulator/value.h"

namespace roundel::simulator {

/// A read or a write by a step.
struct Access {
  int member;
  size_t turn;        ///< The round's place in the RoundOrder.
  size_t until;       ///< A transfer may go on until this turn begins. It is 0 for other steps.
  int barriers_seen;  ///< The slab's barriers that are complete when it begins,
  int barriers_come;  ///< and those that the member may have come to before it ends.
};

/// A buffer of Values, which throws Fault at an access that could go wrong in any order of events.
class Memory {
 public:
  Memory(size_t bytes, bool is_shared) : bytes_(bytes), is_shared_(is_shared) {}

  void note_read(collectives::Slice bytes, const Access& access);
  void note_write(collectives::Slice bytes, const Access& access);
  /// Makes it undefined, for another slab.
  void clear();

  [[nodiscard]] IntervalMap<Value>& values() { return values_; }

 private:
  /// Access::until of the last transfers.
  struct Transfers {
    size_t send = 0;
    size_t receive = 0;

    bool operator==(const Transfers&) const = default;
  };

  struct User {
    int member = -1;
    int barriers_come = -1;

    [[nodiscard]] bool races_with(const Access& access) const {
      return member != access.member && barriers_come >= access.barriers_seen;
    }
    bool operator==(const User&) const = default;
  };

  struct Users {
    User writer;
    User reader;  ///< The one that may end last,
    User second;  ///< and the same among the other members.

    bool operator==(const Users&) const = default;
  };

  void require_free(collectives::Slice bytes, const Access& access, bool writes) const;

  size_t bytes_;
  bool is_shared_;
  IntervalMap<Value> values_;
  IntervalMap<Transfers> transfers_;
  IntervalMap<Users> users_;
};

}  // namespace roundel::simulator
