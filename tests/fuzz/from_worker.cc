// Any bytes, as what a member of a job sends to its agent.

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>

#include "agent/workers/local_workers.h"
#include "proto/agent.pb.h"
#include "target.h"

namespace roundel::agent {
namespace {

// Small enough for a socket's buffer, since nobody reads while we write.
constexpr size_t kMaxInputBytes = 32768;

std::string value_of(std::string_view name, const std::vector<std::string>& variables) {
  for (const std::string& variable : variables) {
    if (variable.starts_with(name)) return variable.substr(name.size() + 1);
  }
  return "";
}

Fd connect_to_door(const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length =
      offsetof(sockaddr_un, sun_path) + 1 + name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  require(::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), length) == 0, "the agent listens");
  return socket;
}

void send_frame(int socket, std::string body) {
  FrameWriter writer;
  writer.push({std::move(body), Fd()});
  require(writer.flush(socket) == FrameWriter::Flush::kDone, "the frame fits the socket");
}

/// Joins a job of one worker, sends the bytes and ends. It has no links, so it touches no network.
void serve(const std::string& bytes, bool as_one_frame) {
  EventLoop loop;
  int ends = 0;
  LocalWorkers workers(
      loop, "host", nullptr,
      [&](const wire::FromAgent& message) {
        require(wire::FromAgent().ParseFromString(message.SerializeAsString()),
                "the launcher can decode its news");
        if (message.has_arrived()) loop.stop();
        if (message.has_ended()) ++ends;
      },
      [](uint32_t) {});
  const std::vector<std::string> variables = workers.expect(0, 0);
  const Fd socket = connect_to_door(value_of("ROUNDEL_AGENT", variables));
  wire::FromWorker first;
  first.mutable_rendezvous()->set_protocol(wire::WORKER_PROTOCOL_CURRENT);
  first.mutable_rendezvous()->set_key(value_of("ROUNDEL_WORKER_KEY", variables));
  send_frame(socket.get(), first.SerializeAsString());
  Timer deadline(loop);
  deadline.start(std::chrono::seconds(20), [] { require(false, "the worker is let in"); });
  loop.run();

  wire::Formation formation;
  formation.add_members()->add_slots(0);
  formation.mutable_members(0)->mutable_contact()->set_name("host");
  workers.form({.counter = 1}, formation);
  if (as_one_frame) {
    send_frame(socket.get(), bytes);
  } else {
    require(::send(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT) == std::ssize(bytes),
            "the bytes fit");
  }
  // This reads whatever the worker has sent.
  workers.end(0, "exited", {});
  require(ends == 1, "the launcher hears of the worker's end once");
}

}  // namespace
}  // namespace roundel::agent

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size > roundel::agent::kMaxInputBytes) return 0;
#if GOOGLE_PROTOBUF_VERSION < 4022000  // Later ones log through Abseil.
  const google::protobuf::LogSilencer no_complaints_about_utf8;
#endif
  const std::string bytes(reinterpret_cast<const char*>(data), size);
  roundel::agent::serve(bytes, false);
  roundel::agent::serve(bytes, true);
  return 0;
}
