#include "control/secret.h"

#include <sys/random.h>

#include <openssl/crypto.h>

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

bool same_secret(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace roundel
