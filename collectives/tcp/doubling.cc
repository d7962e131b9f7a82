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

bool Doubling::run(Message ours, const InlinePayload& inlined) {
  parts_.assign(1, ours.payload);
  for (size_t round = 0; round < rounds_.size(); ++round) {
    const bool is_last = round + 1 == rounds_.size();
    const bool is_output =
        is_last && inlined.kind == InlinePayload::Kind::kSpread && layout_.local_size() == 1;
    if (!swap_messages(rounds_[round], ours, {inlined.output, is_output ? inlined.count : 0})) {
      ours = {};
    } else if (!is_last) {
      const Reduction step = has_inputs(round) ? inlined.reduction.first() : inlined.reduction.middle();
      ours.payload = merge(inlined, step, {0, inlined.count}, buffer((round + 1) % 2));
    }
  }
  return ours.agreed;
}

std::span<const std::byte> Doubling::finish(const InlinePayload& inlined, Slice kept, std::byte* to) {
  return merge(inlined, has_inputs(rounds_.size() - 1) ? inlined.reduction : inlined.reduction.last(), kept,
               to);
}

bool Doubling::swap_messages(const schedules::ExchangeRound& round, const Message& ours,
                             std::span<std::byte> output) {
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
  bool all_agree = ours.agreed;
  for (size_t index = 0; index < round.sources.size(); ++index) {
    const bool agrees = headers_[index].agreed != 0 && headers_[index].digest == ours.digest;
    all_agree = all_agree && (agrees || round.sources[index] == layout_.me());
  }
  parts_.assign(round.sources.size(), ours.payload);
  for (size_t index = 0; index < round.sources.size(); ++index) {
    const int source = round.sources[index];
    if (source == layout_.me()) continue;
    const size_t bytes = headers_[index].bytes;
    if (bytes > capacity_) throw Interrupted(layout_.rank(source), "it sent a malformed message");
    const std::span<std::byte> payload(
        all_agree && bytes == output.size() ? output.data() : buffer(2 + index), bytes);
    mesh_.receive(source, payload, receiving_);
    parts_[index] = payload;
  }
  mesh_.wait([this] { return receiving_ + sending_ == 0; });
  return all_agree;
}

// All hosts of a part take the terms in one order, so they get the same bits.
std::span<const std::byte> Doubling::merge(const InlinePayload& inlined, const Reduction& reduction,
                                           Slice kept, std::byte* to) {
  if (inlined.kind == InlinePayload::Kind::kReduce) {
    if (kept.count == 0) return {};
    terms_.clear();
    for (const auto& part : parts_) terms_.push_back(kept.of(part.data(), size_of(reduction.input)).data());
    reduce(reduction, terms_, kept.count, to);
    return {to, kept.count * size_of(reduction.output)};
  }
  size_t bytes = 0;
  for (const auto& part : parts_) {
    copy_bytes(to + bytes, part.data(), part.size());
    bytes += part.size();
  }
  return {to, bytes};
}

}  // namespace roundel::collectives::tcp
