#include "control/tls_handshakes.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/stat.h>

#include <array>

#include "control/tcp.h"

namespace roundel {
namespace {

// No ClientHello is shorter.
constexpr uint64_t kClientHelloBytes = 100;
// Of tcpi_bytes_received in the kernel's tcp_info. glibc's is shorter, and their headers exclude each other.
constexpr size_t kBytesReceivedOffset = 128;

ino_t inode_of(int descriptor) {
  struct stat about {};
  return ::fstat(descriptor, &about) == 0 && S_ISSOCK(about.st_mode) ? about.st_ino : 0;
}

uint16_t peer_port_of(int socket) {
  SocketAddress address{};
  socklen_t size = sizeof address;
  if (::getpeername(socket, &address.any, &size) != 0) return 0;
  return ntohs(address.is_v6() ? address.v6.sin6_port : address.v4.sin_port);
}

}  // namespace

TlsHandshakes::Handshake::Handshake(int socket, Ports& all_ports)
    : number(socket),
      inode(inode_of(socket)),
      ports(all_ports),
      port(ports.emplace(peer_port_of(socket), 0)) {}

TlsHandshakes::Handshake::~Handshake() {
  ports.erase(port);
  if (is_proved || inode_of(number) != inode) return;
  // A copy cannot become another socket between the check and the shutdown.
  const Fd copy(::fcntl(number, F_DUPFD_CLOEXEC, 0));
  if (copy && inode_of(copy.get()) == inode) ::shutdown(copy.get(), SHUT_RDWR);
}

ClientState TlsHandshakes::Handshake::state() const {
  if (inode_of(number) != inode) return ClientState::kGone;
  std::array<uint64_t, kBytesReceivedOffset / sizeof(uint64_t) + 1> info{};
  socklen_t size = sizeof info;
  const bool is_known = ::getsockopt(number, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 && size == sizeof info;
  return is_known && info.back() < kClientHelloBytes ? ClientState::kSilent : ClientState::kHeard;
}

void TlsHandshakes::begin(int socket) {
  const uint64_t id = pending_.add(socket, ports_);
  pending_.at(id).port->second = id;
}

void TlsHandshakes::note_proof(uint16_t peer_port) {
  for (auto found = ports_.find(peer_port); found != ports_.end(); found = ports_.find(peer_port)) {
    const uint64_t id = found->second;
    pending_.at(id).is_proved = true;
    pending_.erase(id);
  }
}

}  // namespace roundel
