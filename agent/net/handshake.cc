#include "agent/net/handshake.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <openssl/hmac.h>

#include "common/failure.h"
#include "control/secret.h"

namespace roundel::agent {
namespace {

constexpr std::string_view kMagic = "roundel1";
constexpr size_t kNonceBytes = 16;
static_assert(kHelloBytes == kMagic.size() + 4 + 8 + 8 + 4 + 4 + 1 + kMaxLabelBytes + kNonceBytes);
static_assert(kChallengeBytes == kNonceBytes + kProofBytes);

template <class Number>
void put(std::string& bytes, Number number) {
  for (size_t i = 0; i < sizeof number; ++i) bytes += static_cast<char>(number >> (8 * i));
}

template <class Number>
Number take_number(std::string_view& bytes) {
  uint64_t number = 0;
  for (size_t i = 0; i < sizeof(Number); ++i) number |= uint64_t{static_cast<uint8_t>(bytes[i])} << (8 * i);
  bytes.remove_prefix(sizeof(Number));
  return static_cast<Number>(number);
}

std::string hmac(std::string_view key, std::string_view text) {
  std::string digest(kProofBytes, '\0');
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(text.data()), text.size(),
           reinterpret_cast<unsigned char*>(digest.data()), nullptr) == nullptr) {
    throw Failure(Failure::Kind::kSystem, "OpenSSL cannot compute HMAC-SHA256; check its configuration");
  }
  return digest;
}

std::string generation_token(std::string_view job_token, Generation generation) {
  return hmac(job_token, concat("generation ", generation.epoch, '.', generation.counter));
}

// The role is signed too, so that neither side's words can be played back as the other's.
std::string sign(std::string_view key, std::string_view role, std::string_view hello,
                 std::string_view nonce) {
  return hmac(key, concat(role, hello, nonce));
}

}  // namespace

DiallerHandshake::DiallerHandshake(std::string_view job_token, uint32_t target_host, const LinkName& link)
    : key_(generation_token(job_token, link.generation)), hello_(kMagic) {
  if (link.label.size() > kMaxLabelBytes) throw std::logic_error("a link's label is too long");
  put(hello_, target_host);
  put(hello_, link.generation.epoch);
  put(hello_, link.generation.counter);
  put(hello_, link.dialling_rank);
  put(hello_, link.accepting_rank);
  put(hello_, static_cast<uint8_t>(link.label.size()));
  hello_ += link.label;
  hello_.resize(kHelloBytes - kNonceBytes);
  hello_ += random_bytes(kNonceBytes);
}

std::optional<std::string> DiallerHandshake::answer(std::string_view challenge) const {
  if (challenge.size() != kChallengeBytes) return std::nullopt;
  const std::string_view nonce = challenge.substr(0, kNonceBytes);
  if (!same_secret(challenge.substr(kNonceBytes), sign(key_, "accept", hello_, nonce))) return std::nullopt;
  return sign(key_, "dial", hello_, nonce);
}

std::optional<AcceptorHandshake> AcceptorHandshake::begin(std::string_view job_token, uint32_t own_host,
                                                          std::string_view hello) {
  if (hello.size() != kHelloBytes || !hello.starts_with(kMagic)) return std::nullopt;
  std::string_view rest = hello.substr(kMagic.size());
  if (take_number<uint32_t>(rest) != own_host) return std::nullopt;
  LinkName link{{take_number<uint64_t>(rest), take_number<uint64_t>(rest)},
                take_number<uint32_t>(rest),
                take_number<uint32_t>(rest)};
  const size_t label_bytes = take_number<uint8_t>(rest);
  if (label_bytes > kMaxLabelBytes) return std::nullopt;
  link.label = rest.substr(0, label_bytes);

  const std::string key = generation_token(job_token, link.generation);
  const std::string nonce = random_bytes(kNonceBytes);
  return AcceptorHandshake{std::move(link), nonce + sign(key, "accept", hello, nonce),
                           sign(key, "dial", hello, nonce)};
}

bool AcceptorHandshake::accepts(std::string_view proof) const { return same_secret(proof, expected_proof); }

Receipt receive_exactly(int socket, std::string& message, size_t size) {
  const size_t had = message.size();
  message.resize(size);
  const ssize_t got = ::recv(socket, message.data() + had, size - had, MSG_DONTWAIT);
  const bool closed = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
  message.resize(got > 0 ? had + got : had);
  if (closed) return Receipt::kClosed;
  return message.size() == size ? Receipt::kWhole : Receipt::kPartial;
}

bool send_whole(int socket, std::string_view message) {
  // Otherwise the worker's first bytes would wait for the proof to be acknowledged.
  const int on = 1;
  ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return ::send(socket, message.data(), message.size(), MSG_DONTWAIT | MSG_NOSIGNAL) ==
         static_cast<ssize_t>(message.size());
}

}  // namespace roundel::agent
