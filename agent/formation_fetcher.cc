#include "agent/formation_fetcher.h"

#include <utility>

#include "agent/net/formation_server.h"
#include "agent/workers/generation_services.h"
#include "control/secret.h"

namespace roundel::agent {

void FormationFetcher::take(const wire::ToAgent& command, const std::string& bytes) {
  if (command.has_setup()) self_ = {command.setup().name(), command.setup().token()};
  if (awaited_.has_formation_sources()) {
    if (command.body_case() == wire::ToAgent::BODY_NOT_SET) return obey_(command, bytes);
    if (command.has_formation() && Generation::of(command) == Generation::of(awaited_))
      return conclude(bytes);
    if (!command.has_formation() && !command.has_formation_sources()) return held_.push_back(bytes);
    // The launcher has gone on without hearing from here, so no worker that it counts on needs the last one.
    conclude(std::nullopt);
  }
  if (!command.has_formation_sources()) return obey_(command, bytes);
  // A host that has no job yet has no use for it.
  if (!self_) return;
  awaited_ = command;
  fallback_.start(patience_, [this] { ask_launcher(); });
  fetch();
}

void FormationFetcher::drop() {
  awaited_.Clear();
  downloads_.clear();
  held_.clear();
  fallback_.cancel();
  retry_.cancel();
}

void FormationFetcher::fetch() {
  for (const wire::Contact& source : awaited_.formation_sources().sources()) {
    const auto download = downloads_.emplace(downloads_.end());
    download->dial.emplace(
        loop_, self_.value(), contact_from(source), formation_link(Generation::of(awaited_)),
        [this, download](Dial::Result result) {
          if (!result.socket) return give_up(download);
          download->socket = std::move(result.socket);
          download->watch.emplace(loop_, download->socket.get()).while_readable([this, download] {
            receive(download);
          });
        });
  }
}

void FormationFetcher::receive(std::list<Download>::iterator download) {
  const wire::FormationSources& wanted = awaited_.formation_sources();
  const Receipt receipt = receive_exactly(download->socket.get(), download->received, wanted.size());
  if (receipt == Receipt::kPartial) return;
  if (receipt == Receipt::kClosed || sha256(download->received) != wanted.sha256()) return give_up(download);
  conclude(std::move(download->received));
}

void FormationFetcher::give_up(std::list<Download>::iterator download) {
  downloads_.erase(download);
  if (!downloads_.empty()) return;
  // The launcher may be gone.
  retry_.start(patience_, [this] { fetch(); });
  if (fallback_.pending()) ask_launcher();
}

void FormationFetcher::ask_launcher() {
  fallback_.cancel();
  wire::FromAgent message;
  Generation::of(awaited_).stamp(message);
  message.mutable_fetch_formation();
  to_launcher_(message.SerializeAsString());
}

void FormationFetcher::conclude(std::optional<std::string> formation) {
  std::vector<std::string> commands = std::exchange(held_, {});
  if (formation) commands.insert(commands.begin(), std::move(*formation));
  drop();
  for (const std::string& bytes : commands) {
    if (wire::ToAgent command; command.ParseFromString(bytes)) obey_(command, bytes);
  }
}

}  // namespace roundel::agent
