#include "agent/net/data_listener.h"

namespace roundel::agent {
namespace {

constexpr Duration kHandshakeTimeout{30'000};
constexpr size_t kMaxCallers = 2048;

}  // namespace

DataListener::DataListener(EventLoop& loop, Fd bound, std::string job_token, uint32_t own_host,
                           OnLink on_link, HasRoom has_room)
    : loop_(loop),
      job_token_(std::move(job_token)),
      own_host_(own_host),
      on_link_(std::move(on_link)),
      has_room_(std::move(has_room)),
      callers_(kMaxCallers, 4),
      acceptor_(
          loop, std::move(bound), [this] { return callers_.make_room(); },
          [this](Fd connection) { admit(std::move(connection)); }) {}

void DataListener::admit(Fd connection) {
  const uint64_t id = callers_.add(loop_, std::move(connection));
  Caller& caller = callers_.at(id);
  caller.watch.while_readable([this, id] { hear(id); });
  caller.deadline.start(kHandshakeTimeout, [this, id] { callers_.erase(id); });
}

void DataListener::hear(uint64_t id) {
  Caller& caller = callers_.at(id);
  const Receipt receipt =
      receive_exactly(caller.socket.get(), caller.received, caller.handshake ? kProofBytes : kHelloBytes);
  if (receipt == Receipt::kPartial) return;
  if (receipt == Receipt::kWhole && !caller.handshake) {
    caller.handshake = AcceptorHandshake::begin(job_token_, own_host_, std::exchange(caller.received, {}));
    if (caller.handshake && send_whole(caller.socket.get(), caller.handshake->challenge)) return;
  } else if (receipt == Receipt::kWhole && caller.handshake->accepts(caller.received)) {
    const LinkName link = caller.handshake->link;
    Fd socket = std::move(caller.socket);
    callers_.erase(id);
    const bool takes = !has_room_ || has_room_(link);
    if (send_whole(socket.get(), takes ? kTakenVerdict : kLaterVerdict) && takes)
      on_link_(link, std::move(socket));
    return;
  }
  callers_.erase(id);
}

}  // namespace roundel::agent
