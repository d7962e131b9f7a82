#include "launcher/pod_gc/api_client.h"

#include <netdb.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <array>
#include <cstdlib>

#include "common/fd.h"
#include "control/descriptors.h"
#include "launcher/text/refusal.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

constexpr std::string_view kAccountFolder = "/var/run/secrets/kubernetes.io/serviceaccount/";
constexpr timeval kCallTimeout{.tv_sec = 15};

std::string account_file(std::string_view name) {
  return std::string(trim(read_file(concat(kAccountFolder, name))));
}

Fd connect_to(const std::string& host, const std::string& port) {
  const addrinfo wishes{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), port.c_str(), &wishes, &found); error != 0)
    throw Failure(Failure::Kind::kSystem, "cannot find the API server ", host, ": ", ::gai_strerror(error));
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(found, ::freeaddrinfo);
  Fd socket(::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (socket.get() < 0) throw_errno("make a socket");
  for (const int direction : {SO_SNDTIMEO, SO_RCVTIMEO})
    ::setsockopt(socket.get(), SOL_SOCKET, direction, &kCallTimeout, sizeof kCallTimeout);
  if (::connect(socket.get(), found->ai_addr, found->ai_addrlen) == 0) return socket;
  const int error = errno == EINPROGRESS ? ETIMEDOUT : errno;
  throw_errno(concat("reach the API server at ", host, ", port ", port), error);
}

}  // namespace

ApiClient::ApiClient()
    : host_(variable("KUBERNETES_SERVICE_HOST")),
      port_(variable("KUBERNETES_SERVICE_PORT")),
      namespace_(account_file("namespace")),
      tls_(::SSL_CTX_new(::TLS_client_method()), ::SSL_CTX_free) {
  if (host_.empty() || namespace_.empty() || !tls_ ||
      ::SSL_CTX_load_verify_locations(tls_.get(), concat(kAccountFolder, "ca.crt").c_str(), nullptr) != 1) {
    refuse("there is no service account in ", kAccountFolder,
           "; run this in a pod that has `automountServiceAccountToken: true`");
  }
  ::SSL_CTX_set_verify(tls_.get(), SSL_VERIFY_PEER, nullptr);
  X509_VERIFY_PARAM* checks = ::SSL_CTX_get0_param(tls_.get());
  if (::X509_VERIFY_PARAM_set1_ip_asc(checks, host_.c_str()) != 1)
    ::X509_VERIFY_PARAM_set1_host(checks, host_.c_str(), 0);
}

std::string ApiClient::exchange(const std::string& request) const {
  const Fd socket = connect_to(host_, port_);
  const std::unique_ptr<SSL, decltype(&::SSL_free)> session(::SSL_new(tls_.get()), ::SSL_free);
  ::ERR_clear_error();
  size_t size = 0;
  if (!session || ::SSL_set_fd(session.get(), socket.get()) != 1 || ::SSL_connect(session.get()) != 1 ||
      ::SSL_write_ex(session.get(), request.data(), request.size(), &size) != 1) {
    const char* why = ::ERR_reason_error_string(::ERR_get_error());
    throw Failure(Failure::Kind::kSystem, "cannot talk to the API server at ", host_, ": ",
                  why != nullptr ? why : "it does not answer");
  }
  std::string answer;
  std::array<char, 16'384> piece{};
  while (::SSL_read_ex(session.get(), piece.data(), piece.size(), &size) == 1)
    answer.append(piece.data(), size);
  return answer;
}

ApiClient::Answer ApiClient::call(const Request& request) const {
  std::string path = request.path;
  path.replace(path.find("{}"), 2, namespace_);
  // With HTTP/1.0 the body is all that follows the head. The kubelet renews the token's file.
  const std::string text =
      exchange(concat(request.method, ' ', path, " HTTP/1.0\r\nAuthorization: Bearer ", account_file("token"),
                      "\r\nContent-Length: ", request.body.size(), "\r\n", request.header,
                      request.header.empty() ? "" : "\r\n", "\r\n", request.body));
  const size_t end_of_head = text.find("\r\n\r\n");
  const size_t date = text.find("\r\nDate: ");
  std::tm time{};
  if (!text.starts_with("HTTP/1.") || end_of_head == std::string::npos || date > end_of_head ||
      ::strptime(&text[date], "\r\nDate: %a, %d %b %Y %T", &time) == nullptr) {
    throw Failure(Failure::Kind::kSystem, "the API server at ", host_, " gave no whole answer");
  }
  constexpr int kDecimal = 10;
  Answer answer{static_cast<int>(std::strtol(&text[sizeof "HTTP/1.0"], nullptr, kDecimal)), ::timegm(&time),
                text.substr(end_of_head + 4)};
  if (answer.status / 100 == 2 || answer.status == 404 || answer.status == 409) return answer;
  throw Failure(Failure::Kind::kSystem, "the API server refuses ", request.method, ' ', path, " with status ",
                answer.status, ": ", trim(answer.body));
}

}  // namespace roundel::launcher
