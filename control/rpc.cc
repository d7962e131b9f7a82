#include "control/rpc.h"

#include <malloc.h>
#include <netinet/tcp.h>

#include <deque>
#include <list>
#include <optional>
#include <thread>

#include <absl/synchronization/mutex.h>
#include <grpc/grpc.h>
#include <grpc/support/log.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>
// Older releases have no such header.
#if __has_include(<grpcpp/version_info.h>)
#include <grpcpp/version_info.h>
#endif
#if GRPC_CPP_VERSION_MAJOR * 100 + GRPC_CPP_VERSION_MINOR >= 165
#define ROUNDEL_GRPC_LOGS_WITH_ABSEIL
#include <absl/log/globals.h>
#endif

#include "common/failure.h"
#include "control/acceptor.h"
#include "control/descriptors.h"
#include "control/secret.h"
#include "control/tcp.h"
#include "control/tls_handshakes.h"

namespace roundel {
namespace {

// A ring of thousands of hosts, or a large environment, can exceed gRPC's default of 4 MiB.
constexpr int kMaxMessageBytes = 64 << 20;
// What a stranger, or a launcher that has vanished, can hold on to.
constexpr int kHandshakeMs = 10'000;
constexpr int kIdleConnectionMs = 60'000;
constexpr const char* kCallerHeader = "roundel-caller";

using Message = std::shared_ptr<const std::string>;
using Completion = std::function<void(bool ok)>;

/// A tag for gRPC. CompletionThread takes it back.
void* tag(Completion completion) { return new Completion(std::move(completion)); }

/// gRPC shuts down when its last user goes, and waits for its threads to do so. A user that stays spares a
/// short-lived process that wait.
void keep_grpc_running() {
  [[maybe_unused]] static const bool started = [] {
    // Debian builds Abseil with this check, which makes every lock dearer the more connections there are.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    grpc_init();
    return true;
  }();
}

/// gRPC would print each failed handshake in its own terms. We say what failed, and a stranger fills no log.
void silence_grpc() {
  if (std::getenv("GRPC_VERBOSITY") != nullptr) return;
#ifdef ROUNDEL_GRPC_LOGS_WITH_ABSEIL
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
#else
  gpr_set_log_function([](gpr_log_func_args* /*line*/) {});
#endif
}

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
  [[nodiscard]] std::string ending() const { return status.error_message(); }
  [[nodiscard]] static std::string caller() { return {}; }

  std::shared_ptr<grpc::Channel> channel;
  bool wants_status = false;
  grpc::Status status;
  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> wire;
};

struct ServerSide {
  [[nodiscard]] static std::string ending() { return {}; }
  [[nodiscard]] std::string caller() const {
    const auto header = context.client_metadata().find(kCallerHeader);
    if (header == context.client_metadata().end()) return context.peer();
    return {header->second.data(), header->second.size()};
  }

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
      if (!ok) return self->close();
      self->on_message(flatten(self->incoming));
      if (!self->cancelled) self->read();
    }));
  }

  void close() {
    if constexpr (std::is_same_v<Side, ClientSide>) {
      if (std::exchange(this->wants_status, false)) {
        return this->wire->Finish(&this->status, tag([self = this->shared_from_this()](bool /*ok*/) {
          if (!self->cancelled) self->on_closed();
        }));
      }
    }
    on_closed();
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

  [[nodiscard]] std::string ending() const override { return call_->ending(); }
  [[nodiscard]] std::string caller() const override { return call_->caller(); }

  // gRPC gives "ipv4:10.0.0.2:41234" or "ipv6:%5Bfd00::2%5D:41234", with brackets in older releases.
  [[nodiscard]] std::string peer() const override {
    const std::string uri = call_->context.peer();
    const size_t start = uri.find(':') + 1;
    const size_t bracket = uri[start] == '%' ? 3 : uri[start] == '[' ? 1 : 0;
    return uri.substr(start + bracket, uri.rfind(':') - start - 2 * bracket);
  }

 private:
  std::shared_ptr<Call<Side>> call_;
};

/// `caller` is empty unless the channel was dialled.
std::vector<std::unique_ptr<Stream>> start_calls(const std::shared_ptr<grpc::Channel>& channel,
                                                 grpc::CompletionQueue& queue,
                                                 const std::vector<std::string>& methods,
                                                 const std::string& caller) {
  std::vector<std::unique_ptr<Stream>> streams;
  for (const std::string& method : methods) {
    auto call = std::make_shared<Call<ClientSide>>();
    call->channel = channel;
    call->wants_status = !caller.empty();
    if (!caller.empty()) call->context.AddMetadata(kCallerHeader, caller);
    call->wire = grpc::GenericStub(channel).PrepareCall(&call->context, method, &queue);
    call->wire->StartCall(call->begin_write());
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): CompletionThread frees the tag.
    streams.push_back(std::make_unique<CallStream<ClientSide>>(std::move(call)));
  }
  return streams;
}

}  // namespace

DialTrouble explain_dial(const std::string& ending) {
  const auto mentions = [&](const char* words) { return ending.find(words) != std::string::npos; };
  if (mentions("CERTIFICATE_VERIFY_FAILED") || mentions("certificate verify failed") || mentions("Peer name"))
    return {"it has another key; copy one key file to every host", false, true};
  if (mentions("Ssl handshake failed")) return {"something other than an agent answers there", false};
  if (mentions("DNS resolution failed") || mentions("errors resolving")) return {"its name does not resolve"};
  if (mentions("Connection refused")) return {"nothing listens there"};
  if (mentions("No route to host") || mentions("Network is unreachable")) return {"there is no route to it"};
  return {ending.empty() ? "the connection was closed" : ending};
}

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
  return start_calls(channel, state_->queue, methods, "");
}

std::vector<std::unique_ptr<Stream>> RpcClient::dial(const std::string& address, const Key& key,
                                                     const std::vector<std::string>& methods) {
  constexpr size_t kCallerBytes = 16;
  silence_grpc();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetSslTargetNameOverride(kKeyName);
  // A proxy for the web does not lead to the cluster's hosts.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Or else a new dial would share an earlier one's connection, or sit out its back-off.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  const auto credentials = grpc::SslCredentials({key.certificate, key.private_key, key.certificate});
  return start_calls(grpc::CreateCustomChannel("dns:///" + address, credentials, arguments), state_->queue,
                     methods, random_hex(kCallerBytes));
}

struct RpcServer::State : std::enable_shared_from_this<State> {
  void accept() {
    auto call = std::make_shared<Call<ServerSide>>();
    service.RequestCall(&call->context, call->wire.get(), queue.get(), queue.get(),
                        tag([weak = weak_from_this(), call](bool ok) {
                          const auto self = weak.lock();
                          if (!ok || !self) return;
                          self->accept();
                          self->note_proof(call->context.peer());
                          self->on_call(call->context.method(),
                                        std::make_unique<CallStream<ServerSide>>(call));
                        }));
  }

  void start(EventLoop& loop, grpc::ServerBuilder& builder) {
    builder.RegisterAsyncGenericService(&service);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    queue = builder.AddCompletionQueue();
    server = builder.BuildAndStart();
    thread.emplace(loop, *queue);
    if (!server) throw Failure(Failure::Kind::kSystem, "cannot start a gRPC server");
    accept();
  }

  /// `peer` ends with a colon and the port.
  void note_proof(const std::string& peer) {
    handshakes.note_proof(std::strtoul(&peer[peer.rfind(':') + 1], nullptr, 10));
  }

  void adopt(Fd connection) {
    handshakes.begin(connection.get());
    const int on = 1;
    ::setsockopt(connection.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
    parameters.listener_fd = listeners.front().socket();
    parameters.fd = connection.release();
    intake->HandleNewConnection(&parameters);
  }

  OnCall on_call;
  grpc::AsyncGenericService service;
  std::unique_ptr<grpc::ServerCompletionQueue> queue;
  std::unique_ptr<grpc::Server> server;
  std::optional<CompletionThread> thread;
  // We accept connections and hand them over, since gRPC 1.51 stops for good once descriptors have run out.
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> intake;
  TlsHandshakes handshakes;
  std::list<Acceptor> listeners;
};

RpcServer::RpcServer(EventLoop& loop, Fd socket, OnCall on_call) {
  keep_grpc_running();
  keep_message_memory();
  state_ = std::make_shared<State>();
  state_->on_call = std::move(on_call);
  grpc::ServerBuilder builder;
  state_->start(loop, builder);
  make_nonblocking(socket.get());
  grpc::AddInsecureChannelFromFd(state_->server.get(), socket.release());
}

RpcServer::RpcServer(EventLoop& loop, const std::string& address, const Key& key, OnCall on_call) {
  keep_grpc_running();
  keep_message_memory();
  silence_grpc();
  state_ = std::make_shared<State>();
  state_->on_call = std::move(on_call);
  try {
    for (Fd& socket : bind_named(address)) {
      state_->listeners.emplace_back(loop, std::move(socket),
                                     std::bind_front(&TlsHandshakes::make_room, &state_->handshakes),
                                     std::bind_front(&State::adopt, state_.get()));
    }
  } catch (const Failure& failure) {
    throw Failure(failure.kind(), "cannot listen on ", address, ": ", failure.what(),
                  "; check that the address is this host's, and that the port is free and permitted");
  }
  grpc::SslServerCredentialsOptions tls(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = key.certificate;
  tls.pem_key_cert_pairs.push_back({key.private_key, key.certificate});
  grpc::EnableDefaultHealthCheckService(true);
  grpc::ServerBuilder builder;
  state_->intake = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      grpc::SslServerCredentials(tls));
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeMs);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kIdleConnectionMs);
  state_->start(loop, builder);
}

uint16_t RpcServer::port() const { return port_of(state_->listeners.front().socket()); }

RpcServer::~RpcServer() { state_->server->Shutdown(gpr_inf_past(GPR_CLOCK_MONOTONIC)); }

}  // namespace roundel
