#pragma once

#include "runtime/api/handles.h"

// The two ways of submitting an operation. `prepare(context, operation)` fills it in and returns its engine.
namespace roundel::runtime::api {

template <class Prepare>
std::shared_ptr<Engine> make_ready(Context& context, Operation& operation, Prepare prepare) {
  std::shared_ptr<Engine> engine = prepare(context, operation);
  if (operation.gpu.index != GpuPart::kNone) context.gpu().admit(operation);
  return engine;
}

template <class Prepare>
roundel_status run_blocking(roundel_context* handle, Prepare prepare) {
  return guarded([&] {
    Context& context = usable(handle);
    const auto operation = handle->spare.borrow();
    make_ready(context, *operation, prepare)->run(*operation);
    operation->gpu.conclude();
    operation->gpu.clear();
    if (operation->failure) throw Failure(*operation->failure);
  });
}

template <class Prepare>
roundel_status start_request(roundel_context* handle, roundel_request** result, Prepare prepare) {
  return guarded([&] {
    required(result, "request") = nullptr;
    Context& context = usable(handle);
    auto request = handle->requests->take();
    request->home = handle->requests;
    request->engine = make_ready(context, request->operation, prepare);
    request->engine->start(request->operation);
    *result = request.release();
  });
}

}  // namespace roundel::runtime::api
