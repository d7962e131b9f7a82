#pragma once

#include <cstdint>

#include "collectives/inline_payload.h"
#include "collectives/scratch.h"
#include "collectives/tcp/mesh.h"

namespace roundel::collectives::tcp {

/// The part of Group::exchange() between hosts: each host's first rank combines the digests and inline
/// payloads by recursive doubling.
class Doubling {
 public:
  /// What some hosts have to say. The payload follows it, in memory and on the wire.
  struct alignas(16) Message {
    uint64_t digest;
    uint32_t agreed;  ///< 0 once two digests have differed. There is no payload then.
    uint32_t bytes;

    [[nodiscard]] std::byte* payload() { return reinterpret_cast<std::byte*>(this + 1); }
  };

  Doubling(Mesh& mesh, size_t capacity);

  /// This host's message before run(), and all hosts' after. A payload to reduce is in the working type.
  [[nodiscard]] Message& message() { return *ours_; }

  void run(const InlinePayload& inlined);

 private:
  void transfer(Link& link, bool sends, bool receives);
  void merge(const InlinePayload& inlined, bool ours_first);

  Mesh& mesh_;
  size_t capacity_;
  Scratch memory_;
  Message* ours_;
  Message* theirs_;
};

}  // namespace roundel::collectives::tcp
