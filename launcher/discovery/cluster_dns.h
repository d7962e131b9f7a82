#pragma once

#include <map>
#include <set>
#include <string>

namespace roundel::launcher {

/// The name of a Service in this pod's namespace, or "NAME.NAMESPACE.svc", as one that ends with a dot. The
/// resolver would try any other that is missing in each of its search domains, also outside the cluster.
/// Outside Kubernetes it stays as it is.
[[nodiscard]] std::string absolute_name(const std::string& name);

/// What the SRV records of a headless Service's port "roundel" say.
struct ServiceRecords {
  /// By host name: its addresses, as far as the answer gave them.
  std::map<std::string, std::set<std::string>> pods;
  std::string trouble{};  ///< For the user: why there are none, or why some may be missing.
};

/// Blocks.
[[nodiscard]] ServiceRecords look_up_service(const std::string& service);

}  // namespace roundel::launcher
