#include "stand_in_agents.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <list>
#include <optional>

#include "common/failure.h"
#include "control/acceptor.h"
#include "control/descriptors.h"
#include "control/protocol.h"
#include "control/secret.h"
#include "proto/agent.pb.h"

namespace roundel::bench {
namespace {

using namespace std::string_literals;

// From RFC 9113.
enum FrameType : uint8_t { kData = 0, kHeaders = 1, kSettings = 4, kWindowUpdate = 8 };
constexpr size_t kPrefaceBytes = 24;
constexpr size_t kFrameHeaderBytes = 9;
constexpr uint8_t kEndHeaders = 4;
constexpr uint8_t kAck = 1;
constexpr uint32_t kControlStream = 1;  // The first call.
constexpr uint32_t kWindow = 1U << 30;

struct Order {
  enum class Kind : uint64_t { kAwaitBytes, kRejoin, kRejoinInBatches };
  Kind kind;
  uint64_t number;
};

std::string big_endian(uint32_t number, int bytes) {
  std::string text;
  while (bytes-- > 0) text += static_cast<char>(number >> (8 * bytes));
  return text;
}

std::string frame(FrameType type, uint8_t flags, uint32_t stream, const std::string& payload) {
  return big_endian(payload.size(), 3) + big_endian(type, 1) + big_endian(flags, 1) + big_endian(stream, 4) +
         payload;
}

std::string data_frame(const wire::FromAgent& message) {
  const std::string bytes = message.SerializeAsString();
  return frame(kData, 0, kControlStream, big_endian(0, 1) + big_endian(bytes.size(), 4) + bytes);
}

void say(int socket, std::string_view bytes) {
  if (const int error = write_all(socket, bytes)) throw_errno("write to a socket", error);
}

class Agents {
 public:
  Agents(Fd bound, Fd control, uint32_t hosts, uint32_t slots)
      : hosts_(hosts),
        slots_(slots),
        control_(std::move(control)),
        acceptor_(
            loop_, std::move(bound), [] { return true; }, std::bind_front(&Agents::admit, this)) {}

  void run() {
    Watch orders(loop_, control_.get());
    orders.while_readable([this] { obey(); });
    say(control_.get(), "!");
    loop_.run();
  }

 private:
  struct Agent {
    Agent(EventLoop& loop, Fd connection) : socket(std::move(connection)), watch(loop, socket.get()) {}
    Fd socket;
    Watch watch;
    std::string header;
    size_t skip = kPrefaceBytes;
    bool skips_data = false;
  };

  void admit(Fd connection) {
    Agent& agent = agents_.emplace_back(loop_, std::move(connection));
    constexpr uint32_t kInitialWindowSize = 4;
    say(agent.socket.get(),
        frame(kSettings, 0, 0, big_endian(kInitialWindowSize, 2) + big_endian(kWindow, 4)) +
            frame(kWindowUpdate, 0, 0, big_endian(kWindow, 4)));
    agent.watch.while_readable([this, &agent] { hear(agent); });
  }

  void hear(Agent& agent) {
    const ssize_t got = ::read(agent.socket.get(), buffer_.data(), buffer_.size());
    if (got == 0 || (got < 0 && errno != EAGAIN)) return agent.watch.pause();
    for (std::string_view rest(buffer_.data(), std::max<ssize_t>(got, 0)); !rest.empty();) {
      const size_t skipped = std::min(agent.skip, rest.size());
      if (agent.skips_data) received_ += skipped;
      agent.skip -= skipped;
      const std::string_view part = rest.substr(skipped, kFrameHeaderBytes - agent.header.size());
      agent.header += part;
      rest.remove_prefix(skipped + part.size());
      if (agent.header.size() == kFrameHeaderBytes) begin_frame(agent);
    }
    report();
  }

  void begin_frame(Agent& agent) {
    const auto byte = [&](size_t at) { return size_t{static_cast<uint8_t>(agent.header[at])}; };
    agent.skip = byte(0) << 16 | byte(1) << 8 | byte(2);
    agent.skips_data = byte(3) == kData;
    if (byte(3) == kSettings && byte(4) != kAck) say(agent.socket.get(), frame(kSettings, kAck, 0, ""));
    if (byte(3) == kHeaders && byte(8) == kControlStream) {
      // ":status: 200" and "content-type: application/grpc", in HPACK.
      say(agent.socket.get(),
          frame(kHeaders, kEndHeaders, kControlStream, "\x88\x0f\x10\x10"s + "application/grpc"));
      ++calls_;
    }
    agent.header.clear();
  }

  void obey() {
    Order order{};
    if (::read(control_.get(), &order, sizeof order) != sizeof order) return loop_.stop();
    if (order.kind != Order::Kind::kAwaitBytes)
      return rejoin({1, order.number}, order.kind == Order::Kind::kRejoinInBatches);
    awaited_ = order.number;
    report();
  }

  void rejoin(Generation generation, bool in_batches) {
    wire::FromAgent leaving;
    wire::FromAgent arriving;
    for (uint32_t slot = 0; slot < slots_; ++slot) {
      wire::FromAgent& left = *leaving.mutable_batch()->add_messages();
      generation.stamp(left);
      left.mutable_left()->set_slot(slot);
      left.mutable_left()->set_cause(wire::Leave::CONSEQUENCE);
      left.mutable_left()->set_reason("rank 12345 on gpu-node-1543 left the job after an error");
      wire::Arrived& arrived = *arriving.mutable_batch()->add_messages()->mutable_arrived();
      arrived.set_slot(slot);
      arrived.mutable_progress()->set_keeps_state(true);
      arrived.mutable_progress()->set_sequence(generation.counter);
      generation.stamp(*arrived.mutable_progress());
    }
    const auto tell = [&](const wire::FromAgent& batch) {
      if (in_batches) return say_everywhere(data_frame(batch));
      for (const wire::FromAgent& each : batch.batch().messages()) say_everywhere(data_frame(each));
    };
    if (generation.counter != 0) tell(leaving);
    tell(arriving);
  }

  void say_everywhere(const std::string& bytes) const {
    for (const Agent& agent : agents_) say(agent.socket.get(), bytes);
  }

  void report() {
    if (!awaited_ || received_ < *awaited_ || calls_ < hosts_) return;
    awaited_.reset();
    say(control_.get(), "!");
  }

  uint32_t hosts_;
  uint32_t slots_;
  uint32_t calls_ = 0;
  uint64_t received_ = 0;
  std::optional<uint64_t> awaited_;
  std::string buffer_ = std::string(size_t{1} << 18, '\0');
  EventLoop loop_;
  Fd control_;
  Acceptor acceptor_;
  std::list<Agent> agents_;
};

void give(int control, Order order) { say(control, {reinterpret_cast<const char*>(&order), sizeof order}); }

void take_answer(int control) {
  std::string answer;
  if (!read_some(control, answer)) throw Failure(Failure::Kind::kSystem, "the stand-in agents have ended");
}

}  // namespace

StandInAgents::StandInAgents(uint32_t hosts, uint32_t slots) : address_("roundel-bench-" + random_hex(16)) {
  Fd bound = open_abstract_socket(address_, ::bind);
  if (!bound) throw_errno("bind a socket");
  auto [ours, theirs] = make_socket_pair();
  child_ = ::fork();
  if (child_ < 0) throw_errno("start the stand-in agents");
  if (child_ == 0) {
    ours.reset();
    Agents(std::move(bound), std::move(theirs), hosts, slots).run();
    ::_exit(0);
  }
  theirs.reset();
  control_ = std::move(ours);
  take_answer(control_.get());
}

StandInAgents::~StandInAgents() {
  control_.reset();
  ::waitpid(child_, nullptr, 0);
}

Fd StandInAgents::connect() const {
  Fd socket = open_abstract_socket(address_, ::connect);
  // The listener's queue is full.
  while (!socket && errno == EAGAIN) socket = open_abstract_socket(address_, ::connect);
  if (!socket) throw_errno("connect to the stand-in agents");
  return socket;
}

void StandInAgents::rejoin(uint64_t generation, bool in_batches) const {
  give(control_.get(), {in_batches ? Order::Kind::kRejoinInBatches : Order::Kind::kRejoin, generation});
}

void StandInAgents::await_bytes(EventLoop& loop, uint64_t bytes) const {
  give(control_.get(), {Order::Kind::kAwaitBytes, bytes});
  Watch answer(loop, control_.get());
  answer.while_readable([&] {
    take_answer(control_.get());
    answer.pause();
    loop.stop();
  });
  loop.run();
}

}  // namespace roundel::bench
