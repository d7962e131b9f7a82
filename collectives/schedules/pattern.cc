#include "collectives/schedules/pattern.h"

#include <algorithm>

#include "common/concat.h"

namespace roundel::collectives::schedules {

int radix_for(int hosts, int rounds) {
  const auto reaches = [&](int64_t radix) {
    int64_t reached = 1;
    for (int round = 0; round < rounds && reached < hosts; ++round) reached *= radix;
    return reached >= hosts;
  };
  int radix = 1;
  while (!reaches(radix)) ++radix;
  return radix;
}

Pattern Pattern::ring(int hosts) { return {LinkSet::Kind::kRing, hosts, {}}; }

std::optional<Pattern> Pattern::doubling(int hosts, int rounds) {
  std::vector<int> primes;
  for (int rest = hosts, factor = 2; rest > 1; ++factor) {
    for (; rest % factor == 0; rest /= factor) primes.push_back(factor);
  }
  if (std::ssize(primes) < rounds) return std::nullopt;
  std::ranges::reverse(primes);
  std::vector<int> radices(rounds, 1);
  for (const int prime : primes) *std::ranges::min_element(radices) *= prime;
  // The last round has the longest messages, which are the ones to keep half types narrow in.
  std::ranges::sort(radices);
  std::vector<int> spans{1};
  for (const int radix : radices) spans.push_back(spans.back() * radix);
  return Pattern(LinkSet::Kind::kDoubling, hosts, std::move(spans));
}

// The spans come from the top, so that the last round is nearly full: Träff, "Optimal, non-pipelined
// reduce-scatter and allreduce algorithms".
Pattern Pattern::bruck(int hosts, int rounds) {
  std::vector<int> spans{hosts};
  for (; spans.back() > 1; --rounds)
    spans.push_back(static_cast<int>(divide_up(spans.back(), radix_for(spans.back(), rounds))));
  std::ranges::reverse(spans);
  return {LinkSet::Kind::kBruck, hosts, std::move(spans)};
}

Pattern Pattern::nearest_first() const {
  Pattern changed = *this;
  changed.is_nearest_first_ = kind_ == LinkSet::Kind::kDoubling && rounds() > 1;
  return changed;
}

int Pattern::rounds() const {
  return kind_ == LinkSet::Kind::kRing ? hosts_ - 1 : static_cast<int>(spans_.size()) - 1;
}

int Pattern::fan_out(int round) const {
  return kind_ == LinkSet::Kind::kRing ? 1 : (spans_[round + 1] - 1) / spans_[round];
}

int Pattern::stride(int round) const {
  return is_nearest_first_ ? hosts_ / spans_[round + 1] : spans_[round];
}

int Pattern::position(int host, int round) const {
  return kind_ == LinkSet::Kind::kDoubling ? host / stride(round) % (fan_out(round) + 1) : 0;
}

Blocks Pattern::held(int host, int round) const {
  if (kind_ == LinkSet::Kind::kRing) return {wrap(host - round), 1};
  if (kind_ == LinkSet::Kind::kBruck) return {host, spans_[round]};
  int first = 0;
  for (int later = round; later < rounds(); ++later) first += position(host, later) * spans_[later];
  return {first, spans_[round]};
}

Pattern::Message Pattern::sent(int host, int round, int index) const {
  const Message mirrored = received(host, round, index);
  const int to =
      kind_ == LinkSet::Kind::kDoubling ? mirrored.host : (2 * host - mirrored.host + hosts_) % hosts_;
  return {to, {held(host, round).first, mirrored.blocks.count}};
}

Pattern::Message Pattern::received(int host, int round, int index) const {
  if (kind_ == LinkSet::Kind::kRing) return {wrap(host - 1), held(wrap(host - 1), round)};
  if (kind_ == LinkSet::Kind::kBruck) {
    const int distance = (index + 1) * spans_[round];
    const int from = wrap(host + distance);
    return {from, {from, std::min(spans_[round], spans_[round + 1] - distance)}};
  }
  const int own = position(host, round);
  const int from = host + ((index < own ? index : index + 1) - own) * stride(round);
  return {from, held(from, round)};
}

LinkSet Pattern::link_set(int rails) const { return {kind_, rails, {rounds(), is_nearest_first_ ? 1 : 0}}; }

std::vector<int> Pattern::partners(int host) const {
  std::vector<int> found;
  for (int round = 0; round < (kind_ == LinkSet::Kind::kRing ? 1 : rounds()); ++round) {
    for (int index = 0; index < fan_out(round); ++index) {
      found.push_back(sent(host, round, index).host);
      found.push_back(received(host, round, index).host);
    }
  }
  return found;
}

std::string Pattern::name() const {
  if (kind_ == LinkSet::Kind::kRing) return "ring";
  std::string text = kind_ == LinkSet::Kind::kBruck ? "Bruck" : "doubling";
  for (int round = 0; round < rounds(); ++round) text += concat(round == 0 ? ' ' : 'x', fan_out(round) + 1);
  return text;
}

std::vector<ExchangeRound> exchange_rounds(int hosts, int host, int rounds) {
  std::vector<ExchangeRound> all(rounds);
  for (int first = 0, size = hosts, left = rounds; left > 0; --left) {
    const int parts = radix_for(size, left);
    const auto start = [&](int part) { return first + part * size / parts; };
    int own = 0;
    while (start(own + 1) <= host) ++own;
    const int own_size = start(own + 1) - start(own);
    const int index = host - start(own);
    ExchangeRound& round = all[left - 1];
    for (int part = 0; part < parts; ++part) {
      // Parts differ by one host at most. The spare hosts of different parts hear from different ones.
      const int part_size = start(part + 1) - start(part);
      round.sources.push_back(start(part) + (index < part_size ? index : own % part_size));
      if (part != own && index < part_size) round.targets.push_back(start(part) + index);
      if (part_size > own_size && index == part % own_size) round.targets.push_back(start(part) + own_size);
    }
    // Each begins with the part after its own, so that none gets all of its messages last.
    std::ranges::rotate(round.targets, std::ranges::upper_bound(round.targets, host));
    first = start(own);
    size = own_size;
  }
  return all;
}

}  // namespace roundel::collectives::schedules
