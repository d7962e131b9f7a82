// Any bytes, as what an agent sends to the worker library.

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

void check(const Incoming& incoming) {
  const ToWorker& message = *incoming.message;
  if (message.body_case == ROUNDEL__WIRE__TO_WORKER__BODY__NOT_SET) return;
  require(message.ring != nullptr, "a message that names its body has one");
  if (message.body_case != ROUNDEL__WIRE__TO_WORKER__BODY_RING) return;
  int64_t ranks = 0;
  for (const Topology::Host& host : incoming.hosts) {
    require(host.workers > 0, "each host of a ring has workers");
    ranks += host.workers;
  }
  require(message.ring->rank < ranks, "a ring holds the worker's own rank");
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
