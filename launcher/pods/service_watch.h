#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "control/event_loop.h"

namespace roundel::launcher {

/// Follows the pods of a headless Service, through the SRV records of its port named "roundel". That needs no
/// access to Kubernetes' API. Use it on the loop's thread; the lookups, which may block, have one of their
/// own.
class ServiceWatch {
 public:
  /// By host name: its addresses, as far as the answer gave them.
  using Pods = std::map<std::string, std::string>;

  /// `on_pods` is called after each lookup, and gets none if that has failed.
  ServiceWatch(EventLoop& loop, const std::string& service, std::function<void(const Pods&)> on_pods);
  ServiceWatch(const ServiceWatch&) = delete;
  ServiceWatch& operator=(const ServiceWatch&) = delete;
  /// Does not wait for a lookup.
  ~ServiceWatch();

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace roundel::launcher
