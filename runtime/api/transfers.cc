// The C functions that send and receive.
#include "runtime/api/arguments.h"
#include "runtime/api/submit.h"

namespace roundel::runtime::api {
namespace {

auto transfer(Kind kind, const roundel_tensor* tensor, int32_t peer, int32_t tag, int32_t* source,
              const roundel_options* options) {
  return [=](Target& target, Operation& operation) {
    const auto& layout = target.choose_set(read_options(kind, options, operation));
    const bool receives = kind == Kind::kReceive;
    if (!operation.description.name.empty())
      refuse("a ", name_of(kind), " has no name; it matches by its tag");
    if (!receives || peer != ROUNDEL_ANY_SOURCE) require_member(layout, peer, "peer", kind);
    if (peer == layout.rank(layout.me()) || layout.size() == 1)
      refuse("a rank cannot send to itself, or receive from itself; copy the tensor");
    read_inputs(tensor, 1, operation);
    if (receives) make_output(operation.buffers[0]);
    operation.envelope = {target.choose_transfers(), peer, tag, source};
  };
}

}  // namespace
}  // namespace roundel::runtime::api

namespace api = roundel::runtime::api;
using roundel::runtime::Kind;

roundel_status roundel_send(roundel_context* context, const roundel_tensor* input, int32_t peer, int32_t tag,
                            const roundel_options* options) {
  return api::run_blocking(context, api::transfer(Kind::kSend, input, peer, tag, nullptr, options));
}

roundel_status roundel_send_async(roundel_context* context, const roundel_tensor* input, int32_t peer,
                                  int32_t tag, const roundel_options* options, roundel_request** request) {
  return api::start_request(context, request, api::transfer(Kind::kSend, input, peer, tag, nullptr, options));
}

roundel_status roundel_recv(roundel_context* context, const roundel_tensor* output, int32_t peer, int32_t tag,
                            int32_t* source, const roundel_options* options) {
  return api::run_blocking(context, api::transfer(Kind::kReceive, output, peer, tag, source, options));
}

roundel_status roundel_recv_async(roundel_context* context, const roundel_tensor* output, int32_t peer,
                                  int32_t tag, int32_t* source, const roundel_options* options,
                                  roundel_request** request) {
  return api::start_request(context, request,
                            api::transfer(Kind::kReceive, output, peer, tag, source, options));
}
