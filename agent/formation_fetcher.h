#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "agent/net/dial.h"
#include "proto/agent.pb.h"

namespace roundel::agent {

/// Passes the launcher's commands on in their order, with each FormationSources replaced by its Formation.
/// It fetches that from all sources at once, so a sick one delays nothing. If none delivers, it asks the
/// launcher. Use it on the loop's thread.
class FormationFetcher {
 public:
  using Obey = std::function<void(const wire::ToAgent&, const std::string& bytes)>;
  using ToLauncher = std::function<void(std::string message)>;

  /// `patience` is how long it waits for the sources alone.
  FormationFetcher(EventLoop& loop, Obey obey, ToLauncher to_launcher, Duration patience = Duration(2'000))
      : loop_(loop), obey_(std::move(obey)), to_launcher_(std::move(to_launcher)), patience_(patience) {}

  void take(const wire::ToAgent& command, const std::string& bytes);

  /// Forgets what it has not passed on, as if the connection had broken before that came.
  void drop();

 private:
  struct Download {
    std::optional<Dial> dial;
    Fd socket;
    std::optional<Watch> watch;
    std::string received;
  };

  void fetch();
  void receive(std::list<Download>::iterator download);
  void give_up(std::list<Download>::iterator download);
  void ask_launcher();
  /// Passes on `formation`, if there is one, and then the commands that have waited for it.
  void conclude(std::optional<std::string> formation);

  EventLoop& loop_;
  Obey obey_;
  ToLauncher to_launcher_;
  Duration patience_;
  std::optional<Identity> self_;
  wire::ToAgent awaited_;  ///< Has FormationSources while a Formation is being fetched.
  std::list<Download> downloads_;
  std::vector<std::string> held_;
  Timer fallback_{loop_};
  Timer retry_{loop_};
};

}  // namespace roundel::agent
