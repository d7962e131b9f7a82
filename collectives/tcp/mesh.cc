#include "collectives/tcp/mesh.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

namespace roundel::collectives::tcp {
namespace {

// For one link in one pass: few enough to keep the other direction busy, and enough to save acknowledgements.
constexpr size_t kBytesPerTurn = size_t{976} << 10;

// Under BBR a longer write is paced by timers, and takes up to three times as long. This one fills two of the
// kernel's frames at any usual MTU, where 128 KiB would begin a third.
size_t longest_write_to(int socket) {
  std::array<char, 16> congestion_control{};
  socklen_t size = congestion_control.size() - 1;
  ::getsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, congestion_control.data(), &size);
  return std::string_view(congestion_control.data()).starts_with("bbr") ? size_t{122} << 10 : kBytesPerTurn;
}

template <class Queue, class Span>
void enqueue(Queue& queue, Span bytes, int& unfinished) {
  if (!queue.empty() && queue.back().unfinished == &unfinished) {
    Span& last = queue.back().rest;
    if (last.data() + last.size() == bytes.data()) {
      last = {last.data(), last.size() + bytes.size()};
      return;
    }
  }
  queue.push_back({bytes, &unfinished});
  ++unfinished;
}

template <class Queue>
void dequeue(Queue& queue, size_t bytes) {
  while (bytes != 0) {
    auto& [rest, unfinished] = queue.front();
    const size_t taken = std::min(bytes, rest.size());
    bytes -= taken;
    rest = rest.subspan(taken);
    if (!rest.empty()) return;
    --*unfinished;
    queue.pop_front();
  }
}

}  // namespace

Mesh::Channel::Channel(Fd socket, int peer, std::chrono::milliseconds timeout)
    : link(std::move(socket), peer, timeout), longest_write(longest_write_to(link.fd())) {}

Mesh::Mesh(const Layout& layout, std::string label, Provider& provider, const Alarm& alarm, bool crowded)
    : layout_(layout), label_(std::move(label)), provider_(provider), alarm_(alarm), crowded_(crowded) {}

void Mesh::connect(std::span<const int> members) {
  std::vector<int> missing(members.begin(), members.end());
  std::erase_if(missing, [this](int member) { return channels_.contains(member); });
  std::sort(missing.begin(), missing.end());
  missing.erase(std::unique(missing.begin(), missing.end()), missing.end());
  if (missing.empty()) return;

  std::vector<int> ranks(missing.size());
  std::transform(missing.begin(), missing.end(), ranks.begin(),
                 [this](int member) { return layout_.rank(member); });
  std::vector<Fd> sockets = provider_.links(label_, ranks);
  for (size_t i = 0; i < missing.size(); ++i)
    channels_.try_emplace(missing[i], std::move(sockets[i]), ranks[i], provider_.link_timeout());
}

Mesh::Channel& Mesh::busy_channel(int member) {
  Channel& channel = channels_.at(member);
  if (!std::exchange(channel.is_busy, true)) busy_.push_back(&channel);
  return channel;
}

void Mesh::send(int member, std::span<const std::byte> bytes, int& unfinished) {
  if (bytes.empty()) return;
  Channel& channel = busy_channel(member);
  enqueue(channel.out, bytes, unfinished);
  if (!std::exchange(channel.is_unflushed, true)) unflushed_.push_back(&channel);
}

void Mesh::receive(int member, std::span<std::byte> bytes, int& unfinished) {
  if (!bytes.empty()) enqueue(busy_channel(member).in, bytes, unfinished);
}

void Mesh::flush() {
  for (Channel* channel : unflushed_) {
    channel->is_unflushed = false;
    write(*channel);
  }
  unflushed_.clear();
}

bool Mesh::write(Channel& channel) {
  std::array<iovec, 256> pieces;
  size_t written = 0;
  while (written < kBytesPerTurn && !channel.out.empty()) {
    size_t count = 0;
    size_t bytes = 0;
    for (const auto& transfer : channel.out) {
      if (count == pieces.size() || bytes == channel.longest_write) break;
      const size_t length = std::min(transfer.rest.size(), channel.longest_write - bytes);
      pieces[count++] = {const_cast<std::byte*>(transfer.rest.data()), length};
      bytes += length;
    }
    const size_t sent = channel.link.send({pieces.data(), count});
    dequeue(channel.out, sent);
    written += sent;
    if (sent < bytes) break;
  }
  return written != 0;
}

bool Mesh::read(Channel& channel) {
  bool moved = false;
  do {
    if (channel.in.empty()) break;
    const std::span<std::byte> rest = channel.in.front().rest;
    const size_t got = channel.link.receive(rest.data(), rest.size());
    dequeue(channel.in, got);
    moved = moved || got != 0;
  } while (channel.link.has_read_ahead());
  return moved;
}

bool Mesh::progress() {
  bool moved = false;
  interests_.clear();
  std::erase_if(busy_, [&](Channel* channel) {
    if (write(*channel)) moved = true;
    if (read(*channel)) moved = true;
    channel->is_busy = !channel->out.empty() || !channel->in.empty();
    if (channel->is_busy) interests_.push_back({&channel->link, !channel->out.empty(), !channel->in.empty()});
    return !channel->is_busy;
  });
  // With nothing left, there is nothing to sleep on either.
  return moved || busy_.empty();
}

void Mesh::close() {
  for (auto& [member, channel] : channels_) channel.link.close();
}

}  // namespace roundel::collectives::tcp
