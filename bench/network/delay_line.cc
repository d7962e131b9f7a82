// Holds each packet of netfilter's queue 0 for a fixed time, since not every kernel has netem. The packets
// stay in the kernel, whole and uncopied: only their numbers come here. It prints "ready", and ends with its
// input.
#include <arpa/inet.h>
#include <endian.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nfnetlink_queue.h>
#include <linux/netlink.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <deque>
#include <iostream>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>

#include "common/fd.h"
#include "require.h"

namespace network {
namespace {

using Clock = std::chrono::system_clock;  // That of the kernel's timestamps.

constexpr uint32_t kMostPackets = 1 << 16;
constexpr int kBytesPerNotice = 1024;
constexpr size_t kAttributesStart = NLMSG_LENGTH(sizeof(nfgenmsg));

template <class Value>
Value load(const char* bytes) {
  Value value{};
  std::memcpy(&value, bytes, sizeof(value));
  return value;
}

struct Packet {
  uint32_t number;  // In the order of arrival.
  Clock::time_point arrived;
};

Packet parse_notice(std::span<const char> attributes) {
  Packet packet{.number = 0, .arrived = Clock::now()};
  for (size_t at = 0; at + sizeof(nlattr) < attributes.size();) {
    const auto header = load<nlattr>(&attributes[at]);
    const char* const value = &attributes[at + sizeof(nlattr)];
    if (header.nla_type == NFQA_PACKET_HDR)
      packet.number = ntohl(load<nfqnl_msg_packet_hdr>(value).packet_id);
    if (header.nla_type == NFQA_TIMESTAMP) {
      const auto stamp = load<nfqnl_msg_packet_timestamp>(value);
      packet.arrived = Clock::time_point(std::chrono::seconds(be64toh(stamp.sec)) +
                                         std::chrono::microseconds(be64toh(stamp.usec)));
    }
    at += NLA_ALIGN(header.nla_len);
  }
  return packet;
}

/// Netfilter's queue 0.
class PacketQueue {
 public:
  PacketQueue() : socket_(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_NETFILTER)) {
    require(socket_.get() >= 0, "open netfilter's socket");
    // The kernel stamps packets only while some socket asks for that.
    const int yes = 1;
    require(setsockopt(socket_.get(), SOL_SOCKET, SO_TIMESTAMP, &yes, sizeof(yes)) == 0,
            "ask for timestamps");
    const int room = kMostPackets * kBytesPerNotice;
    if (setsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof(room)) != 0) {
      require(setsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUF, &room, sizeof(room)) == 0, "size the socket");
    }
    tell(NFQNL_MSG_CONFIG,
         Attribute<nfqnl_msg_config_cmd>{NFQA_CFG_CMD, {.command = NFQNL_CFG_CMD_BIND, ._pad = 0, .pf = 0}},
         Attribute<nfqnl_msg_config_params>{NFQA_CFG_PARAMS, {.copy_range = 0, .copy_mode = NFQNL_COPY_META}},
         Attribute<uint32_t>{NFQA_CFG_QUEUE_MAXLEN, htonl(kMostPackets)},
         Attribute<uint32_t>{NFQA_CFG_MASK, htonl(NFQA_CFG_F_GSO)},
         Attribute<uint32_t>{NFQA_CFG_FLAGS, htonl(NFQA_CFG_F_GSO)});
  }

  [[nodiscard]] int fd() const { return socket_.get(); }

  /// A packet that has not been given before. Throws if the kernel has refused a request.
  [[nodiscard]] std::optional<Packet> next() const {
    std::array<char, kBytesPerNotice> message{};
    const ssize_t length = recv(socket_.get(), message.data(), message.size(), MSG_DONTWAIT);
    if (length < 0 && errno == EAGAIN) return std::nullopt;
    require(length > 0, "read the queue");
    if (load<nlmsghdr>(message.data()).nlmsg_type == NLMSG_ERROR) {
      errno = -load<nlmsgerr>(&message[sizeof(nlmsghdr)]).error;
      require(false, "use the queue");
    }
    return parse_notice(std::span(message).first(length).subspan(kAttributesStart));
  }

  void release_up_to(uint32_t packet) const {
    tell(NFQNL_MSG_VERDICT_BATCH, Attribute<nfqnl_msg_verdict_hdr>{
                                      NFQA_VERDICT_HDR, {.verdict = htonl(NF_ACCEPT), .id = htonl(packet)}});
  }

 private:
  template <class Value>
  struct Attribute {
    Attribute(uint16_t type, Value content) : header{sizeof(nlattr) + sizeof(Value), type}, value(content) {}
    alignas(NLA_ALIGNTO) nlattr header;
    Value value;
  };

  template <class... Values>
  void tell(uint16_t type, Attribute<Values>... attributes) const {
    // The nfgenmsg stays zero, which names queue 0.
    std::array<char, kAttributesStart + (sizeof(attributes) + ...)> message{};
    const nlmsghdr header{message.size(), static_cast<uint16_t>(NFNL_SUBSYS_QUEUE << 8 | type), NLM_F_REQUEST,
                          0, 0};
    std::memcpy(message.data(), &header, sizeof(header));
    size_t end = kAttributesStart;
    ((std::memcpy(&message[end], &attributes, sizeof(attributes)), end += sizeof(attributes)), ...);
    require(send(socket_.get(), message.data(), message.size(), 0) > 0, "write to the queue");
  }

  roundel::Fd socket_;
};

void delay_packets(std::chrono::microseconds delay) {
  // To be on time beside ranks that spin. Without the privilege the delay is longer, which probe_links shows.
  const sched_param priority{.sched_priority = 1};
  sched_setscheduler(0, SCHED_FIFO, &priority);
  prctl(PR_SET_TIMERSLACK, 1);

  const PacketQueue queue;
  std::deque<Packet> held;
  const auto take_arrivals = [&] {
    while (const auto packet = queue.next()) held.push_back(*packet);
  };
  take_arrivals();
  std::cout << "ready" << std::endl;
  std::array<pollfd, 2> sources{{{STDIN_FILENO, POLLIN, 0}, {queue.fd(), POLLIN, 0}}};
  while (sources[0].revents == 0) {
    take_arrivals();
    const Clock::time_point old_enough = Clock::now() - delay;
    const auto early =
        std::ranges::find_if(held, [&](const Packet& one) { return one.arrived > old_enough; });
    if (early != held.begin()) {
      queue.release_up_to(std::prev(early)->number);
      held.erase(held.begin(), early);
    } else if (!held.empty()) {
      // What arrives meanwhile is due later still, so it need not wake this process.
      const int64_t left = std::chrono::nanoseconds(held.front().arrived - old_enough).count();
      const timespec timeout{.tv_sec = left / std::nano::den, .tv_nsec = left % std::nano::den};
      require(ppoll(sources.data(), 1, &timeout, nullptr) >= 0, "wait");
    } else {
      require(poll(sources.data(), sources.size(), -1) >= 0, "wait");
    }
  }
}

}  // namespace
}  // namespace network

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::invalid_argument("usage: delay_line MICROSECONDS");
    network::delay_packets(std::chrono::microseconds(std::stoul(argv[1])));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << argv[0] << ": " << error.what() << '\n';
    return 1;
  }
}
