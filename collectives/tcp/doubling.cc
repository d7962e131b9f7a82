#include "collectives/tcp/doubling.h"

#include <algorithm>

#include "collectives/kernels/reduce.h"

namespace roundel::collectives::tcp {

Doubling::Doubling(Mesh& mesh, const Layout& layout, int rounds, size_t capacity)
    : mesh_(mesh),
      layout_(layout),
      rounds_(schedules::exchange_rounds(layout.hosts(), layout.host(), rounds)),
      capacity_(round_up(capacity, kCacheLine)) {
  std::vector<int> peers;
  for (schedules::ExchangeRound& round : rounds_) {
    for (std::vector<int>* hosts : {&round.sources, &round.targets}) {
      for (int& each : *hosts) peers.push_back(each = layout.leader(each));
    }
    headers_.resize(std::max(headers_.size(), round.sources.size()));
  }
  std::erase(peers, layout.me());
  mesh.connect(peers);
  for (const schedules::ExchangeRound& round : rounds_) {
    for (const int source : round.sources) {
      if (source != layout.me())
        sockets_.push_back({sources_.emplace_back(&mesh.link(source))->fd(), POLLIN, 0});
    }
  }
  (void)memory_.reserve((2 + headers_.size()) * capacity_);
}

bool Doubling::has_news() {
  return std::ranges::any_of(sources_, &Link::has_read_ahead) ||
         ::poll(sockets_.data(), sockets_.size(), 0) > 0;
}

Doubling::Message Doubling::run(Message ours, const InlinePayload& inlined) {
  const Reduction& whole = inlined.reduction;
  for (size_t index = 0; index < rounds_.size(); ++index) {
    swap_messages(rounds_[index], ours);
    const auto agrees = [&](const Message& each) { return each.agreed && each.digest == ours.digest; };
    if (!std::ranges::all_of(heard_, agrees)) {
      ours = {};
      continue;
    }
    const bool is_last = index + 1 == rounds_.size();
    const bool has_inputs = index == 0 && layout_.largest_host() == 1;
    const Reduction step =
        has_inputs ? (is_last ? whole : whole.first()) : (is_last ? whole.last() : whole.middle());
    ours.payload = merge(inlined, step, buffer((index + 1) % 2));
  }
  return ours;
}

void Doubling::swap_messages(const schedules::ExchangeRound& round, const Message& ours) {
  sent_ = {ours.digest, ours.agreed ? 1U : 0U, static_cast<uint32_t>(ours.payload.size())};
  for (const int target : round.targets) {
    mesh_.send(target, std::as_bytes(std::span(&sent_, 1)), sending_);
    mesh_.send(target, ours.payload, sending_);
  }
  mesh_.flush();
  for (size_t index = 0; index < round.sources.size(); ++index) {
    if (round.sources[index] != layout_.me())
      mesh_.receive(round.sources[index], std::as_writable_bytes(std::span(&headers_[index], 1)), receiving_);
  }
  mesh_.wait([this] { return receiving_ == 0; });
  heard_.assign(round.sources.size(), ours);
  for (size_t index = 0; index < round.sources.size(); ++index) {
    const int source = round.sources[index];
    if (source == layout_.me()) continue;
    const auto [digest, agreed, bytes] = headers_[index];
    if (bytes > capacity_) throw Interrupted(layout_.rank(source), "it sent a malformed message");
    const std::span<std::byte> payload(buffer(2 + index), bytes);
    mesh_.receive(source, payload, receiving_);
    heard_[index] = {digest, agreed != 0, payload};
  }
  mesh_.wait([this] { return receiving_ + sending_ == 0; });
}

// All hosts of a part take the terms in one order, so they get the same bits.
std::span<const std::byte> Doubling::merge(const InlinePayload& inlined, const Reduction& reduction,
                                           std::byte* to) {
  if (inlined.kind == InlinePayload::Kind::kReduce) {
    terms_.clear();
    for (const Message& each : heard_) terms_.push_back(each.payload.data());
    if (inlined.count != 0) reduce(reduction, terms_, inlined.count, to);
    return {to, inlined.count * size_of(reduction.output)};
  }
  size_t bytes = 0;
  for (const Message& each : heard_) {
    if (each.payload.size() > capacity_ - bytes)
      throw Interrupted(Interrupted::kNoPeer, "a message is malformed");
    copy_bytes(to + bytes, each.payload.data(), each.payload.size());
    bytes += each.payload.size();
  }
  return {to, bytes};
}

}  // namespace roundel::collectives::tcp
