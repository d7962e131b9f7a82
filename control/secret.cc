#include "control/secret.h"

#include <sys/random.h>

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include "common/failure.h"

namespace roundel {

std::string random_bytes(size_t count) {
  std::string bytes(count, '\0');
  for (size_t have = 0; have < count;) {
    const ssize_t got = ::getrandom(bytes.data() + have, count - have, 0);
    if (got < 0 && errno != EINTR) throw_errno("get random bytes");
    if (got > 0) have += got;
  }
  return bytes;
}

std::string random_hex(size_t count) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const char byte : random_bytes(count)) {
    text += kDigits[(byte >> 4) & 15];
    text += kDigits[byte & 15];
  }
  return text;
}

std::string sha256(std::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  if (SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
             reinterpret_cast<unsigned char*>(digest.data())) == nullptr) {
    throw Failure(Failure::Kind::kSystem, "OpenSSL cannot compute SHA-256; check its configuration");
  }
  return digest;
}

bool same_secret(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace roundel
