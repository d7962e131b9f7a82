#pragma once

#include <poll.h>

#include <cstdint>
#include <span>
#include <vector>

#include "collectives/inline_payload.h"
#include "collectives/schedules/pattern.h"
#include "collectives/scratch.h"
#include "collectives/tcp/mesh.h"

namespace roundel::collectives::tcp {

/// The part of Group::exchange() between hosts: each host's first rank combines the digests and inline
/// payloads by recursive doubling. Unlike a schedule's, these messages say how long they are, since the
/// members may disagree.
class Doubling {
 public:
  /// What some hosts have to say.
  struct Message {
    uint64_t digest = 0;
    bool agreed = false;  ///< Not once two digests have differed. There is no payload then.
    std::span<const std::byte> payload{};
  };

  /// Makes its links.
  Doubling(Mesh& mesh, const Layout& layout, int rounds, size_t capacity);

  /// Room for this host's payload.
  [[nodiscard]] std::byte* buffer() const { return buffer(0); }

  /// Returns whether all hosts agree. A payload to reduce is the member's own input if no host has several,
  /// and otherwise in the working type.
  [[nodiscard]] bool run(Message ours, const InlinePayload& inlined);
  /// After that: the payloads of the last round, which are yet to be merged.
  [[nodiscard]] std::span<const std::span<const std::byte>> parts() const { return parts_; }
  /// Merges them. Of a reduction, `to` gets the elements of `kept`, finished.
  std::span<const std::byte> finish(const InlinePayload& inlined, Slice kept, std::byte* to);

  /// The sockets on which an exchange can begin, and whether one of them has something to read.
  [[nodiscard]] const std::vector<pollfd>& sockets() const { return sockets_; }
  [[nodiscard]] bool has_news();

 private:
  struct Header {
    uint64_t digest;
    uint32_t agreed;
    uint32_t bytes;
  };

  /// Two for merged payloads, which take turns, and then one for each source of a round.
  [[nodiscard]] std::byte* buffer(size_t index) const { return memory_.data() + index * capacity_; }
  /// Leaves each source's payload in `parts_`, and returns whether they all agree. If so, one that is as long
  /// as `output` is received there.
  [[nodiscard]] bool swap_messages(const schedules::ExchangeRound& round, const Message& ours,
                                   std::span<std::byte> output);
  [[nodiscard]] bool has_inputs(size_t round) const { return round == 0 && layout_.largest_host() == 1; }
  std::span<const std::byte> merge(const InlinePayload& inlined, const Reduction& reduction, Slice kept,
                                   std::byte* to);

  Mesh& mesh_;
  const Layout& layout_;
  std::vector<schedules::ExchangeRound> rounds_;
  size_t capacity_;
  Scratch memory_;
  std::vector<Link*> sources_;
  std::vector<pollfd> sockets_;
  Header sent_{};
  std::vector<Header> headers_;
  std::vector<std::span<const std::byte>> parts_;
  std::vector<const std::byte*> terms_;
  int sending_ = 0;
  int receiving_ = 0;
};

}  // namespace roundel::collectives::tcp
