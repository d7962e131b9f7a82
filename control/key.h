#pragma once

#include <string>

namespace roundel {

/// The name that a key's certificate is made out to. Hosts' own names play no part in the trust.
inline constexpr const char* kKeyName = "roundel";

/// What launchers and standing agents share: a private key and its self-signed certificate, both in PEM. Each
/// end of a connection presents that certificate, and trusts no other.
struct Key {
  std::string certificate;
  std::string private_key;

  /// Reads the contents of a key file, which messages call `name`. Throws Failure.
  [[nodiscard]] static Key parse(const std::string& name, const std::string& contents);
};

/// Throws Failure.
[[nodiscard]] Key make_key();

/// Writes a new key to a new file that only its owner can read. Throws Failure.
void write_new_key(const std::string& path);

}  // namespace roundel
