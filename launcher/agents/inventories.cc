#include "launcher/agents/inventories.h"

#include "control/descriptors.h"
#include "launcher/agents/fleet.h"
#include "launcher/text/plain_lines.h"

namespace roundel::launcher {

std::vector<wire::Inventory> take_inventories(const std::vector<Host>& hosts, const ConnectOptions& connect,
                                              const ProgramOptions& program, Commands::Purpose purpose) {
  raise_descriptor_limit();
  EventLoop loop;
  const HostTable table(hosts, connect);
  const Commands commands(table, program);
  std::vector<wire::Inventory> inventories(hosts.size());
  std::map<uint32_t, Timer> deadlines;
  std::optional<std::pair<uint32_t, std::string>> failure;
  std::optional<Fleet> fleet;

  const auto fail = [&](uint32_t host, const std::string& reason) {
    if (!failure) failure = {host, reason};
    fleet->release_all();
  };
  const auto ask = [&](uint32_t host) {
    fleet->send(host, commands.setup(host, purpose));
    deadlines.try_emplace(host, loop).first->second.start(connect.start_timeout, [&, host] {
      fail(host,
           concat("the agent on ", hosts[host].name, " did not answer within ", connect.start_timeout.count(),
                  " s; check that the host is up, or raise --start-timeout"));
    });
  };
  const auto hear = [&](uint32_t host, const wire::FromAgent& message) {
    if (message.has_fault()) return fail(host, message.fault().reason());
    if (!message.has_inventory()) return;
    inventories[host] = message.inventory();
    deadlines.erase(host);
    fleet->release(host);
  };
  fleet.emplace(
      loop, table, commands,
      Fleet::Callbacks{.on_connected = ask,
                       .on_message = hear,
                       .on_lost = fail,
                       .on_done = [&](uint32_t host) { fail(host, "an agent left without an answer"); },
                       .on_all_gone = [&] { loop.stop(); }});
  loop.run();
  if (!failure) return inventories;
  std::string text = concat(failure->second, '\n', behind_margin("  | ", fleet->last_words(failure->first)));
  text.pop_back();
  throw Failure(Failure::Kind::kAborted, text);
}

}  // namespace roundel::launcher
