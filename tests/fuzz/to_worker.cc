// Any bytes, as what an agent sends to the worker library.

#include <algorithm>

#include "common/failure.h"
#include "runtime/agent/connection.h"
#include "target.h"

namespace roundel::runtime {
namespace {

/// The bodies before the first bad frame, when the bytes arrive `step` at a time.
std::vector<std::string> cut_into_frames(std::string_view bytes, size_t step) {
  std::vector<std::string> bodies;
  FrameReader reader;
  try {
    for (size_t at = 0; at < bytes.size(); at += step) {
      reader.feed(bytes.substr(at, step));
      while (std::optional<Frame> frame = reader.next()) bodies.push_back(std::move(frame->body));
    }
  } catch (const Failure&) {
    return bodies;
  }
  return bodies;
}

template <class Field>
bool is_terminated(const Field& text) {
  return std::find(std::begin(text), std::end(text), '\0') != std::end(text);
}

void check(const Incoming& incoming) {
  const auto& body = incoming.message.body;
  switch (incoming.message.which_body) {
    case roundel_wire_ToWorker_ring_tag: {
      int64_t ranks = 0;
      for (const Roster::Host& host : incoming.hosts) {
        require(host.workers > 0, "each host of a ring has workers");
        ranks += host.workers;
      }
      return require(body.ring.rank < ranks, "a ring holds the worker's own rank");
    }
    case roundel_wire_ToWorker_refusal_tag:
      return require(is_terminated(body.refusal.reason), "a reason ends");
    case roundel_wire_ToWorker_abort_tag: return require(is_terminated(body.abort.reason), "a reason ends");
    case roundel_wire_ToWorker_grant_tag: return require(is_terminated(body.grant.error), "an error ends");
    case roundel_wire_ToWorker_id_tag:
      return require(is_terminated(body.id.key) && body.id.value.size <= sizeof body.id.value.bytes,
                     "an ID fits its fields");
    default: return;
  }
}

void decode(std::string body) {
  try {
    check(decode_incoming({std::move(body), Fd()}));
  } catch (const Failure& failure) {
    require(failure.kind() == Failure::Kind::kAborted, "a malformed message aborts the generation");
  }
}

}  // namespace
}  // namespace roundel::runtime

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace roundel::runtime;
  const std::string bytes(reinterpret_cast<const char*>(data), size);
  const std::vector<std::string> bodies = cut_into_frames(bytes, size);
  roundel::require(bodies == cut_into_frames(bytes, 3), "frames do not depend on how their bytes arrive");
  for (const std::string& body : bodies) decode(body);
  // Unframed too: few mutations keep a frame's length right.
  decode(bytes);
  return 0;
}
