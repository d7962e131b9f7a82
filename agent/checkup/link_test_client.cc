#include "agent/checkup/link_test_client.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>

#include "agent/checkup/link_test_server.h"
#include "common/failure.h"
#include "control/secret.h"

namespace roundel::agent {
namespace {

constexpr Duration kTimeout{10'000};
constexpr size_t kFewestPings = 5;
constexpr Duration kPingTime{50};
// The flood counts only once TCP has found its pace, and a shaper's burst is used up.
constexpr Duration kShortestWarmUp{100};
constexpr Duration kLongestWarmUp{2'000};
constexpr int kWarmUpRoundTrips = 15;
constexpr Duration kWindow{400};
// Bytes are acknowledged in lumps of up to 64 KiB, so a slow link is watched for longer.
constexpr uint64_t kEnoughBytes = uint64_t{4} << 20;
constexpr Duration kLongestWindow{2'000};
constexpr size_t kFillerBytes = size_t{1} << 20;

double seconds_since(Time then) { return std::chrono::duration<double>(steady_now() - then).count(); }

}  // namespace

LinkTestClient::LinkTestClient(EventLoop& loop, const Identity& self, const Contact& target, OnDone on_done)
    : loop_(loop),
      link_(concat("the link from ", self.name, " to ", target.name)),
      on_done_(std::move(on_done)),
      next_step_(loop),
      deadline_(loop) {
  deadline_.start(kTimeout, [this] { time_out(); });
  dial_.emplace(loop, self, target, LinkName{.label = "gauge"},
                [this](Dial::Result result) { connected(std::move(result)); });
}

void LinkTestClient::connected(Dial::Result result) {
  if (!result.socket) return finish(std::move(result.error));
  socket_ = std::move(result.socket);
  // Closing then drops what is still queued, which would otherwise disturb the next link's figures.
  const linger abrupt{.l_onoff = 1, .l_linger = 0};
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &abrupt, sizeof abrupt);
  watch_.emplace(loop_, socket_.get()).while_readable([this] { hear_echo(); });
  began_ = steady_now();
  ping();
}

void LinkTestClient::ping() {
  pinged_ = steady_now();
  if (!send_whole(socket_.get(), {&LinkTestServer::kPing, 1})) broke(errno_text(errno));
}

void LinkTestClient::hear_echo() {
  std::string echo;
  const Receipt receipt = receive_exactly(socket_.get(), echo, 1);
  if (receipt == Receipt::kPartial) return;
  if (receipt == Receipt::kClosed) return broke("it was closed");
  round_trips_.push_back(seconds_since(pinged_));
  if (round_trips_.size() < kFewestPings || steady_now() - began_ < kPingTime) return ping();
  std::sort(round_trips_.begin(), round_trips_.end());
  reading_.round_trip_seconds = round_trips_[round_trips_.size() / 2];
  begin_flood();
}

void LinkTestClient::begin_flood() {
  if (watch_) watch_->pause();
  // Random, since a tunnel may compress.
  filler_ = random_bytes(kFillerBytes);
  filler_.front() = LinkTestServer::kFlood;
  const std::chrono::duration<double> slow_start(kWarmUpRoundTrips * reading_.round_trip_seconds);
  next_step_.start(std::clamp(std::chrono::ceil<Duration>(slow_start), kShortestWarmUp, kLongestWarmUp),
                   [this] { open_window(); });
  flood();
}

void LinkTestClient::flood() {
  const ssize_t taken = ::send(socket_.get(), filler_.data(), filler_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (taken < 0 && errno != EAGAIN && errno != EINTR) return broke(errno_text(errno));
  if (taken > 0) sent_ += taken;
  if (watch_) watch_->when_writable([this] { flood(); });
}

void LinkTestClient::open_window() {
  began_ = steady_now();
  delivered_before_window_ = delivered();
  next_step_.start(kWindow, [this] { close_window(); });
}

void LinkTestClient::close_window() {
  const uint64_t bytes = delivered() - delivered_before_window_;
  const bool enough = bytes >= kEnoughBytes || (bytes > 0 && steady_now() - began_ >= kLongestWindow);
  if (!enough) return next_step_.start(kWindow, [this] { close_window(); });
  reading_.bytes_per_second = static_cast<double>(bytes) / seconds_since(began_);
  finish("");
}

/// What the peer has acknowledged. The bytes in our own send buffer would flatter a slow link.
uint64_t LinkTestClient::delivered() const {
  int queued = 0;
  if (::ioctl(socket_.get(), SIOCOUTQ, &queued) != 0) throw_errno("read the length of a socket's queue");
  return sent_ - queued;
}

void LinkTestClient::time_out() {
  if (filler_.empty()) return broke(concat("no answer within ", kTimeout.count() / 1000, " s"));
  finish(concat(link_, " carries small packets but stalls on large ones; ",
                "give both hosts and every switch between them the same MTU"));
}

void LinkTestClient::broke(const std::string& why) {
  finish(concat(link_, " failed while it was measured (", why,
                "); check that both hosts are up, and look for packet loss or a firewall between them"));
}

void LinkTestClient::finish(std::string fault) {
  dial_.reset();
  watch_.reset();
  socket_.reset();
  next_step_.cancel();
  deadline_.cancel();
  reading_.fault = std::move(fault);
  on_done_(reading_);
}

}  // namespace roundel::agent
