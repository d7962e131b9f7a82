#include "runtime/p2p/matcher.h"

#include <algorithm>

#include "collectives/scratch.h"
#include "common/concat.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {
namespace {

using MessageKind = Message::Kind;

// Up to this size, copying a tensor once more costs less than waiting for the receiver's answer.
constexpr size_t kMostEagerBytes = size_t{16} << 10;

Message message_about(const Operation& operation, MessageKind kind, uint64_t id) {
  const TensorType& type = operation.description.tensors[0];
  return {id, 0, type.count(), 0, operation.envelope.tag, kind, type.element, type.on_gpu};
}

bool is_eager(const Message& message) {
  return message.count * size_of(message.element) <= (message.on_gpu != 0 ? 0 : kMostEagerBytes);
}

bool fits(const Operation& receive, int rank, const Message& offer) {
  const Envelope& wanted = receive.envelope;
  return wanted.group->number == offer.number && wanted.tag == offer.tag &&
         (wanted.peer == rank || wanted.peer == Envelope::kAnySource);
}

Failure disagreement(const Envelope& envelope, int sender, const Message& sent, int receiver,
                     const Message& wanted) {
  const bool about_device = sent.on_gpu != wanted.on_gpu;
  const auto show = [&](const Message& side) {
    const char* device = side.on_gpu != 0 ? " on a GPU" : " on the CPU";
    return concat(side.count, " of ", name_of(side.element), about_device ? device : "");
  };
  const char* about = sent.element != wanted.element ? "type" : "size";
  const std::string& group = envelope.group->name;
  return {Failure::Kind::kMismatch,
          concat("ranks disagree about the ", about_device ? "device" : about, " of a message with tag ",
                 envelope.tag, group.empty() ? "" : " in group " + in_quotes(group), ":\n  rank ", sender,
                 ": sends ", show(sent), "\n  rank ", receiver, ": receives ", show(wanted))};
}

}  // namespace

Channel& Matcher::channel(int rank) { return channels_.try_emplace(rank, streams_, rank).first->second; }

void Matcher::add(Operation& operation) {
  const Envelope& envelope = operation.envelope;
  unfinished_.push_back(&operation);
  if (envelope.peer != Envelope::kAnySource) {
    ++channel(envelope.peer).users;
  } else {
    ++wildcards_;
    for (const int rank : envelope.group->ranks) {
      if (rank != rank_) channel(rank);
    }
  }
  if (operation.kind() == Kind::kSend) {
    Message offer = message_about(operation, MessageKind::kOffer, ++sends_);
    offer.number = envelope.group->number;
    if (is_eager(offer)) offer.payload_bytes = operation.description.tensors[0].bytes();
    open_.emplace(Name(rank_, offer.id), Open{&operation});
    return channel(envelope.peer).queue(offer, operation.buffers[0].input, nullptr);
  }
  const auto offer = std::ranges::find_if(
      offers_, [&](const Offer& each) { return fits(operation, each.rank, each.message); });
  if (offer == offers_.end()) return posted_.push_back(&operation);
  match(operation, *offer);
  offers_.erase(offer);
}

void Matcher::match(Operation& receive, const Offer& offer) {
  Channel& back = channel(offer.rank);
  if (std::exchange(receive.envelope.peer, offer.rank) == Envelope::kAnySource) {
    --wildcards_;
    ++back.users;
  }
  if (receive.envelope.source != nullptr) *receive.envelope.source = offer.rank;
  const Message& sent = offer.message;
  Message answer = message_about(receive, MessageKind::kAccept, sent.id);
  if (answer.element != sent.element || answer.count != sent.count || answer.on_gpu != sent.on_gpu) {
    answer.kind = MessageKind::kRefuse;
    receive.failure = disagreement(receive.envelope, offer.rank, sent, rank_, answer);
    return back.queue(answer, nullptr, &receive);
  }
  if (is_eager(sent)) {
    collectives::copy_bytes(receive.buffers[0].output,
                            reinterpret_cast<const std::byte*>(offer.payload.data()), offer.payload.size());
    return back.queue(answer, nullptr, &receive);
  }
  const Name name(offer.rank, sent.id);
  open_.emplace(name, Open{&receive});
  if (sent.on_gpu != 0) answer.number = reserve_launch(name);
  back.queue(answer, nullptr, nullptr);
}

std::byte* Matcher::destination(int rank, const Message& message) {
  return open_.at({rank, message.id}).operation->buffers[0].output;
}

void Matcher::on_received(int rank, const Message& message, std::string payload) {
  switch (message.kind) {
    case MessageKind::kOffer: {
      Offer offer{rank, message, std::move(payload)};
      const auto posted =
          std::ranges::find_if(posted_, [&](const Operation* each) { return fits(*each, rank, message); });
      if (posted == posted_.end()) return offers_.push_back(std::move(offer));
      Operation& receive = **posted;
      posted_.erase(posted);
      return match(receive, offer);
    }
    case MessageKind::kAccept:
    case MessageKind::kRefuse: return on_accepted(rank, message);
    case MessageKind::kData: return finish(*open_.extract({rank, message.id}).mapped().operation);
    case MessageKind::kLaunch: return launch({rank, message.id}, message.number);
  }
}

void Matcher::on_accepted(int rank, const Message& message) {
  const Name name(rank_, message.id);
  Operation& send = *open_.at(name).operation;
  Message next = message_about(send, MessageKind::kData, message.id);
  if (message.kind == MessageKind::kRefuse)
    send.failure = disagreement(send.envelope, rank_, next, rank, message);
  if (send.failure || is_eager(next)) {
    open_.erase(name);
    return finish(send);
  }
  if (next.on_gpu != 0) {
    next.kind = MessageKind::kLaunch;
    next.number = std::max(message.number, reserve_launch(name));
  } else {
    next.payload_bytes = send.description.tensors[0].bytes();
    open_.erase(name);
  }
  channel(rank).queue(next, send.buffers[0].input, &send);
}

void Matcher::on_sent(const Message& message, Operation& operation) {
  if (message.kind == MessageKind::kLaunch) return launch({rank_, message.id}, message.number);
  finish(operation);
}

// Several sends of one pair may be given the same number, so each has its own means to break a tie.
uint64_t Matcher::reserve_launch(const Name& name) {
  const uint64_t tie_breaker = uint64_t{1} << 62 | static_cast<uint64_t>(name.first) << 40 | name.second;
  auto& reservation = open_.at(name).reservation;
  reservation = std::make_unique<Gpu::GpuExecutor::Reservation>(gpu_.executor(),
                                                                collectives::nccl::GroupInfo{tie_breaker});
  return reservation->number;
}

// Each pair of ranks has one communicator, for all of its groups.
void Matcher::launch(const Name& name, uint64_t number) {
  using collectives::nccl::Call;
  const Open open = std::move(open_.extract(name).mapped());
  Operation& operation = *open.operation;
  const auto [low, high] = std::minmax(rank_, operation.envelope.peer);
  const int me = rank_ == low ? 0 : 1;
  collectives::nccl::Work work{
      .group = {uint64_t{1} << 62 | static_cast<uint64_t>(low) << 31 | static_cast<uint64_t>(high), 2, me},
      .after = operation.gpu.ready,
      .finishes_at_launch = operation.gpu.finishes_at_launch,
      .forbids_abort = operation.gpu.forbids_abort};
  const Buffers& buffers = operation.buffers[0];
  work.steps.emplace_back().calls.push_back(
      {operation.kind() == Kind::kSend ? Call::Kind::kSend : Call::Kind::kReceive, buffers.input,
       buffers.output, operation.description.tensors[0].bytes(), 1 - me});
  open.reservation->number = number;
  if (!open.reservation->submit(std::move(work), hooks_.hand_over(operation)))
    throw collectives::Interrupted();
  operation.gpu.handed_over = true;
  forget(operation);
}

void Matcher::forget(Operation& operation) {
  const int peer = operation.envelope.peer;
  --(peer == Envelope::kAnySource ? wildcards_ : channels_.at(peer).users);
  unfinished_.erase(std::ranges::find(unfinished_, &operation));
}

void Matcher::finish(Operation& operation) {
  forget(operation);
  hooks_.finish(operation);
}

bool Matcher::advance() {
  bool moved = false;
  for (auto& [rank, each] : channels_) {
    if (is_used(each) && each.advance(*this)) moved = true;
  }
  return moved;
}

Operations Matcher::abandon(const std::function<bool(int rank)>& is_readable) {
  const auto is_kept = [&](int rank) {
    return rank != Envelope::kAnySource && is_readable(rank) && channels_.at(rank).has_sent();
  };
  Operations forgotten;
  std::ranges::copy_if(unfinished_, std::back_inserter(forgotten), [&](Operation* operation) {
    return !is_kept(operation->envelope.peer) || std::ranges::count(posted_, operation) != 0;
  });
  posted_.clear();
  std::erase_if(open_, [&](const auto& entry) { return !is_kept(entry.second.operation->envelope.peer); });
  for (Operation* operation : forgotten) forget(*operation);
  return forgotten;
}

void Matcher::watch() {
  for (const auto& [rank, each] : channels_) {
    if (is_used(each)) streams_.watch(rank, each.is_sending());
  }
}

void Matcher::check_paths() {
  for (const auto& [rank, each] : channels_) {
    if (is_used(each)) streams_.check_path(rank);
  }
}

}  // namespace roundel::runtime
