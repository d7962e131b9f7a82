#pragma once

#include <ctime>
#include <memory>
#include <string>
#include <string_view>

struct ssl_ctx_st;

namespace roundel::launcher {

/// Calls the API server of the Kubernetes that this pod is in, as its service account. Each call blocks.
class ApiClient {
 public:
  struct Request {
    std::string_view method;
    std::string path;  ///< Holds "{}" in place of the namespace.
    std::string body{};
    std::string_view header{};
  };
  struct Answer {
    int status = 0;
    std::time_t date = 0;  ///< By the server's clock.
    std::string body;
  };

  /// Throws Failure outside a pod, or in one that has no token.
  ApiClient();

  /// Throws Failure unless it has succeeded, or its object is gone or has been replaced.
  [[nodiscard]] Answer call(const Request& request) const;

 private:
  [[nodiscard]] std::string exchange(const std::string& request) const;

  std::string host_;
  std::string port_;
  std::string namespace_;
  std::shared_ptr<ssl_ctx_st> tls_;
};

}  // namespace roundel::launcher
