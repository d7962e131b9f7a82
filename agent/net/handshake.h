#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "control/protocol.h"

// How two agents prove themselves on a new TCP connection:
//
//   dialler:   hello      whom it wants, for which link, and a nonce
//   acceptor:  challenge  a nonce, and an HMAC of hello and nonce; sent only by the host that was asked for
//   dialler:   proof      another HMAC of the same
//   acceptor:  verdict    one byte: it has taken the connection, or the dialler must try again later
//
// A host goes by the fingerprint of its name, which stays when the job gets a new launcher.
// The HMACs' key is the generation's token, which each agent derives from the job's: so a host can answer for
// a generation that it has not heard of yet. Every message has a fixed size, so neither side reads past the
// last. A dialler that tries several addresses sends its proof on one only. A probe sends none.

namespace roundel::agent {

inline constexpr size_t kMaxLabelBytes = 127;
inline constexpr size_t kHelloBytes = 180;
inline constexpr size_t kChallengeBytes = 48;
inline constexpr size_t kProofBytes = 32;
inline constexpr std::string_view kTakenVerdict = "+";
inline constexpr std::string_view kLaterVerdict = "-";

/// Which link a connection is for. A probe has the default value.
struct LinkName {
  Generation generation;
  uint32_t dialling_rank = 0;
  uint32_t accepting_rank = 0;
  std::string label;  ///< At most kMaxLabelBytes.

  auto operator<=>(const LinkName&) const = default;
};

class DiallerHandshake {
 public:
  DiallerHandshake(std::string_view job_token, uint32_t target_host, const LinkName& link);

  [[nodiscard]] const std::string& hello() const { return hello_; }

  /// The proof, if the challenge shows that its sender is the target and has the token.
  [[nodiscard]] std::optional<std::string> answer(std::string_view challenge) const;

 private:
  std::string key_;
  std::string hello_;
};

struct AcceptorHandshake {
  /// Nothing, unless `hello` is well formed and asks for `own_host`.
  [[nodiscard]] static std::optional<AcceptorHandshake> begin(std::string_view job_token, uint32_t own_host,
                                                              std::string_view hello);

  [[nodiscard]] bool accepts(std::string_view proof) const;

  LinkName link;  ///< A mere claim until the proof is accepted.
  std::string challenge;
  std::string expected_proof;
};

/// Reads from a non-blocking socket until `message` has `size` bytes, and never more.
enum class Receipt { kPartial, kWhole, kClosed };
[[nodiscard]] Receipt receive_exactly(int socket, std::string& message, size_t size);

/// Sends a handshake message, for which a new socket always has room. Returns false if the socket is broken.
[[nodiscard]] bool send_whole(int socket, std::string_view message);

}  // namespace roundel::agent
