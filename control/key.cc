#include "control/key.h"

#include <fcntl.h>

#include <memory>

#include <openssl/ec.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "common/failure.h"
#include "control/descriptors.h"

namespace roundel {
namespace {

template <class T, auto Free>
using Owned = std::unique_ptr<T, decltype([](T* object) { Free(object); })>;
using Buffer = Owned<BIO, BIO_free>;
using Certificate = Owned<X509, X509_free>;
using PrivateKey = Owned<EVP_PKEY, EVP_PKEY_free>;

void require(bool succeeded) {
  if (!succeeded) throw Failure(Failure::Kind::kSystem, "OpenSSL could not make or copy a key");
}

template <class Write>
std::string pem_of(Write write) {
  const Buffer buffer(BIO_new(BIO_s_mem()));
  require(buffer && write(buffer.get()) == 1);
  char* text = nullptr;
  const long size = BIO_get_mem_data(buffer.get(), &text);
  return {text, static_cast<size_t>(size)};
}

Key key_of(X509* certificate, EVP_PKEY* key) {
  return {pem_of([&](BIO* to) { return PEM_write_bio_X509(to, certificate); }), pem_of([&](BIO* to) {
            return PEM_write_bio_PrivateKey(to, key, nullptr, nullptr, 0, nullptr, nullptr);
          })};
}

PrivateKey make_private_key() {
  const Owned<EVP_PKEY_CTX, EVP_PKEY_CTX_free> context(EVP_PKEY_CTX_new_id(EVP_PKEY_EC, nullptr));
  EVP_PKEY* key = nullptr;
  require(context && EVP_PKEY_keygen_init(context.get()) == 1 &&
          EVP_PKEY_CTX_set_ec_paramgen_curve_nid(context.get(), NID_X9_62_prime256v1) == 1 &&
          EVP_PKEY_keygen(context.get(), &key) == 1);
  return PrivateKey(key);
}

int give_no_password(char* /*buffer*/, int /*size*/, int /*is_writing*/, void* /*context*/) { return -1; }

}  // namespace

// It is valid for all time, so neither a wrong clock nor a date can stop a job.
Key make_key() {
  const PrivateKey key = make_private_key();
  const Certificate owner(X509_new());
  X509* certificate = owner.get();
  const Owned<X509_EXTENSION, X509_EXTENSION_free> alternative_name(
      X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, concat("DNS:", kKeyName).c_str()));
  require(owner && alternative_name);
  X509_NAME* name = X509_get_subject_name(certificate);
  const auto* letters = reinterpret_cast<const unsigned char*>(kKeyName);
  require(
      X509_set_version(certificate, 2) == 1 && ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1) == 1 &&
      X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, letters, -1, -1, 0) == 1 &&
      X509_set_issuer_name(certificate, name) == 1 &&
      ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), "19700101000000Z") == 1 &&
      ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), "99991231235959Z") == 1 &&
      X509_add_ext(certificate, alternative_name.get(), -1) == 1 &&
      X509_set_pubkey(certificate, key.get()) == 1 && X509_sign(certificate, key.get(), EVP_sha256()) > 0);
  return key_of(certificate, key.get());
}

Key Key::parse(const std::string& name, const std::string& contents) {
  const auto open = [&] {
    return Buffer(BIO_new_mem_buf(contents.data(), static_cast<int>(contents.size())));
  };
  const auto reject = [&](std::string_view flaw) {
    refuse("the key file ", name, ' ', flaw,
           "; make one with `roundel keygen FILE`, and copy all of it to each host");
  };
  const Certificate certificate(PEM_read_bio_X509(open().get(), nullptr, give_no_password, nullptr));
  const PrivateKey key(PEM_read_bio_PrivateKey(open().get(), nullptr, give_no_password, nullptr));
  if (!certificate) reject("holds no certificate");
  if (!key) reject("holds no private key, or one that needs a password");
  if (X509_check_private_key(certificate.get(), key.get()) != 1) reject("holds parts of two different keys");
  if (X509_verify(certificate.get(), key.get()) != 1) reject("holds a certificate that is not self-signed");
  if (X509_check_host(certificate.get(), kKeyName, 0, 0, nullptr) != 1)
    reject(concat("holds a certificate that is not made out to '", kKeyName, "'"));
  if (X509_cmp_current_time(X509_get0_notAfter(certificate.get())) < 0) reject("has expired");
  return key_of(certificate.get(), key.get());
}

void write_new_key(const std::string& path) {
  const Key key = make_key();
  const Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file && errno == EEXIST)
    refuse("'", path, "' exists, and agents may be using it; remove it, or name another file");
  int error = file ? write_all(file.get(), key.certificate + key.private_key) : errno;
  if (error == 0 && ::fsync(file.get()) != 0) error = errno;
  if (error == 0) return;
  if (file) ::unlink(path.c_str());
  throw_errno(concat("write the key file '", path, "'"), error);
}

}  // namespace roundel
