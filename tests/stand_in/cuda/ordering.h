#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

namespace roundel::stand_in {

/// The `tick`th task of a stream.
struct Moment {
  int stream;
  uint64_t tick;
};

/// What is sure to be over at some point: for each stream, its first so many tasks. A vector clock.
class Past {
 public:
  [[nodiscard]] bool has(Moment moment) const {
    const auto found = ticks_.find(moment.stream);
    return found != ticks_.end() && found->second >= moment.tick;
  }

  void add(Moment moment) { ticks_[moment.stream] = std::max(ticks_[moment.stream], moment.tick); }
  void add(const Past& other) {
    for (const auto& [stream, tick] : other.ticks_) add({stream, tick});
  }

 private:
  std::map<int, uint64_t> ticks_;
};

}  // namespace roundel::stand_in
