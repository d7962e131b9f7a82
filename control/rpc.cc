#include "control/rpc.h"

#include <malloc.h>

#include <deque>
#include <optional>
#include <thread>

#include <grpc/grpc.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include "common/failure.h"
#include "control/descriptors.h"

namespace roundel {
namespace {

// A ring of thousands of hosts, or a large environment, can exceed gRPC's default of 4 MiB.
constexpr int kMaxMessageBytes = 64 << 20;

using Message = std::shared_ptr<const std::string>;
using Completion = std::function<void(bool ok)>;

/// A tag for gRPC. CompletionThread takes it back.
void* tag(Completion completion) { return new Completion(std::move(completion)); }

/// gRPC shuts down when its last user goes, and waits for its threads to do so. A user that stays spares a
/// short-lived process that wait.
void keep_grpc_running() { [[maybe_unused]] static const bool started = (grpc_init(), true); }

/// By default glibc gives a large message's memory back to the kernel, and faults it in again for the next.
void keep_message_memory() {
#ifdef M_TRIM_THRESHOLD
  ::mallopt(M_MMAP_THRESHOLD, 1 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 8 << 20);
#endif
}

class CompletionThread {
 public:
  CompletionThread(EventLoop& loop, grpc::CompletionQueue& queue)
      : queue_(queue), thread_([&loop, &queue] {
          void* next = nullptr;
          bool ok = false;
          while (queue.Next(&next, &ok)) {
            const std::unique_ptr<Completion> completion(static_cast<Completion*>(next));
            loop.post([run = std::move(*completion), ok] { run(ok); });
          }
        }) {}

  ~CompletionThread() {
    queue_.Shutdown();
    thread_.join();
  }

 private:
  grpc::CompletionQueue& queue_;
  std::thread thread_;
};

grpc::ByteBuffer lend(Message message) {
  auto* owner = new Message(std::move(message));
  const grpc::Slice slice(
      const_cast<char*>((*owner)->data()), (*owner)->size(),
      [](void* done) { delete static_cast<Message*>(done); }, owner);
  return {&slice, 1};
}

std::string flatten(const grpc::ByteBuffer& buffer) {
  std::vector<grpc::Slice> slices;
  std::string bytes;
  if (!buffer.Dump(&slices).ok()) return bytes;
  bytes.reserve(buffer.Length());
  for (const grpc::Slice& slice : slices)
    bytes.append(reinterpret_cast<const char*>(slice.begin()), slice.size());
  return bytes;
}

struct ClientSide {
  std::shared_ptr<grpc::Channel> channel;
  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> wire;
};

struct ServerSide {
  grpc::GenericServerContext context;
  std::unique_ptr<grpc::GenericServerAsyncReaderWriter> wire =
      std::make_unique<grpc::GenericServerAsyncReaderWriter>(&context);
};

/// What gRPC needs alive while an operation is under way, which may be longer than the Stream lives.
template <class Side>
struct Call : Side, std::enable_shared_from_this<Call<Side>> {
  void read() {
    this->wire->Read(&incoming, tag([self = this->shared_from_this()](bool ok) {
      if (self->cancelled) return;
      if (!ok) return self->on_closed();
      self->on_message(flatten(self->incoming));
      if (!self->cancelled) self->read();
    }));
  }

  /// gRPC takes one write at a time, and counts the start of a call as one.
  void* begin_write() {
    writing = true;
    return tag([self = this->shared_from_this()](bool ok) {
      self->writing = false;
      self->broken = !ok;
      self->write();
    });
  }

  void write() {
    if (broken || cancelled) outgoing.clear();
    if (writing || outgoing.empty()) return;
    this->wire->Write(lend(std::move(outgoing.front())), begin_write());
    outgoing.pop_front();
  }

  std::function<void(const std::string&)> on_message;
  Callback on_closed;
  grpc::ByteBuffer incoming;
  std::deque<Message> outgoing;
  bool writing = false;
  bool broken = false;
  bool cancelled = false;
};

template <class Side>
class CallStream final : public Stream {
 public:
  explicit CallStream(std::shared_ptr<Call<Side>> call) : call_(std::move(call)) {}

  ~CallStream() override {
    call_->cancelled = true;
    call_->context.TryCancel();
  }

  void receive(std::function<void(const std::string&)> on_message, Callback on_closed) override {
    call_->on_message = std::move(on_message);
    call_->on_closed = std::move(on_closed);
    call_->read();
  }

  void send(Message message) override {
    call_->outgoing.push_back(std::move(message));
    call_->write();
  }

 private:
  std::shared_ptr<Call<Side>> call_;
};

}  // namespace

struct RpcClient::State {
  explicit State(EventLoop& loop) : thread(loop, queue) {}

  grpc::CompletionQueue queue;
  CompletionThread thread;
};

RpcClient::RpcClient(EventLoop& loop) {
  keep_grpc_running();
  keep_message_memory();
  state_ = std::make_unique<State>(loop);
}

RpcClient::~RpcClient() = default;

std::vector<std::unique_ptr<Stream>> RpcClient::call(Fd socket, const std::vector<std::string>& methods) {
  make_nonblocking(socket.get());
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  const auto channel = grpc::CreateCustomInsecureChannelFromFd("agent", socket.release(), arguments);
  std::vector<std::unique_ptr<Stream>> streams;
  for (const std::string& method : methods) {
    auto call = std::make_shared<Call<ClientSide>>();
    call->channel = channel;
    call->wire = grpc::GenericStub(channel).PrepareCall(&call->context, method, &state_->queue);
    call->wire->StartCall(call->begin_write());
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): CompletionThread frees the tag.
    streams.push_back(std::make_unique<CallStream<ClientSide>>(std::move(call)));
  }
  return streams;
}

struct RpcServer::State : std::enable_shared_from_this<State> {
  void accept() {
    auto call = std::make_shared<Call<ServerSide>>();
    service.RequestCall(&call->context, call->wire.get(), queue.get(), queue.get(),
                        tag([weak = weak_from_this(), call](bool ok) {
                          const auto self = weak.lock();
                          if (!ok || !self) return;
                          self->accept();
                          self->on_call(call->context.method(),
                                        std::make_unique<CallStream<ServerSide>>(call));
                        }));
  }

  OnCall on_call;
  grpc::AsyncGenericService service;
  std::unique_ptr<grpc::ServerCompletionQueue> queue;
  std::unique_ptr<grpc::Server> server;
  std::optional<CompletionThread> thread;
};

RpcServer::RpcServer(EventLoop& loop, Fd socket, OnCall on_call) {
  keep_grpc_running();
  keep_message_memory();
  state_ = std::make_shared<State>();
  state_->on_call = std::move(on_call);
  grpc::ServerBuilder builder;
  builder.RegisterAsyncGenericService(&state_->service);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  state_->queue = builder.AddCompletionQueue();
  state_->server = builder.BuildAndStart();
  if (!state_->server) throw Failure(Failure::Kind::kSystem, "cannot start a gRPC server");
  state_->accept();
  make_nonblocking(socket.get());
  grpc::AddInsecureChannelFromFd(state_->server.get(), socket.release());
  state_->thread.emplace(loop, *state_->queue);
}

RpcServer::~RpcServer() { state_->server->Shutdown(gpr_inf_past(GPR_CLOCK_MONOTONIC)); }

}  // namespace roundel
