#include "agent/workers/generation_services.h"

#include "common/failure.h"

namespace roundel::agent {
namespace {

// From worker.proto.
constexpr size_t kMaxErrorBytes = 2047;
constexpr size_t kMaxKeyBytes = 255;
constexpr size_t kMaxIdBytes = 4096;

void check_length(std::string_view what, const std::string& field, size_t limit) {
  if (field.size() <= limit) return;
  refuse(what, " of ", field.size(), " bytes is above the limit of ", limit);
}

}  // namespace

Contact contact_from(const wire::Contact& message) {
  return {message.host(),
          message.name(),
          {message.addresses().begin(), message.addresses().end()},
          static_cast<uint16_t>(message.port())};
}

GenerationServices::GenerationServices(Generation generation, const wire::Formation& formation, Links* links,
                                       ToWorker to_worker, ToLauncher to_launcher)
    : generation_(generation),
      links_(links),
      to_worker_(std::move(to_worker)),
      to_launcher_(std::move(to_launcher)) {
  uint32_t ranks = 0;
  for (const auto& member : formation.members()) {
    ranks += member.slots_size();
    hosts_.emplace(ranks, contact_from(member.contact()));
  }
  if (links_ != nullptr) links_->begin(generation);
}

void GenerationServices::serve(uint32_t slot, uint32_t rank, const wire::FromWorker& request) {
  if (request.has_activity()) {
    wire::FromAgent message;
    generation_.stamp(message);
    message.mutable_activity()->set_rank(rank);
    *message.mutable_activity()->mutable_activity() = request.activity();
    return to_launcher_(message);
  }
  if (request.has_resumed()) {
    wire::FromAgent message;
    generation_.stamp(message);
    *message.mutable_resumed() = request.resumed();
    return to_launcher_(message);
  }
  if (request.has_publish_id()) return publish(request.publish_id());
  if (request.has_fetch_id()) return fetch(slot, request.fetch_id().key());
  try {
    if (request.has_link()) link(slot, rank, request.link());
    if (request.has_segment()) {
      const wire::SegmentRequest& segment = request.segment();
      check_length("a label", segment.label(), kMaxLabelBytes);
      Segments& segments = segments_[hosts_.upper_bound(rank)->first];
      grant(slot, segment.request(), segments.take(segment.label(), segment.bytes(), segment.users()), "");
    }
  } catch (const Failure& failure) {
    grant(slot, request.has_link() ? request.link().request() : request.segment().request(), {},
          failure.what());
  }
}

void GenerationServices::learn(const wire::Id& id) {
  ids_.emplace(id.key(), id.value());
  if (const auto waiters = id_waiters_.extract(id.key())) {
    for (const uint32_t slot : waiters.mapped()) send_id(slot, id.key());
  }
}

void GenerationServices::abandon(uint32_t rank) {
  if (links_ != nullptr) links_->abandon(rank);
}

void GenerationServices::grant(uint32_t slot, uint64_t request, Fd descriptor, const std::string& error) {
  wire::ToWorker message;
  message.mutable_grant()->set_request(request);
  message.mutable_grant()->set_error(error.substr(0, kMaxErrorBytes));
  to_worker_(slot, message, std::move(descriptor));
}

void GenerationServices::link(uint32_t slot, uint32_t rank, const wire::LinkRequest& request) {
  check_length("a label", request.label(), kMaxLabelBytes);
  const auto host = hosts_.upper_bound(request.peer());
  if (host == hosts_.end() || host == hosts_.upper_bound(rank) || links_ == nullptr)
    refuse("rank ", rank, " asked for a link to rank ", request.peer(), ", which is on no other host");
  links_->request(rank, request.peer(), host->second, request.label(),
                  [this, slot, id = request.request()](Fd socket, const std::string& error) {
                    grant(slot, id, std::move(socket), error);
                  });
}

void GenerationServices::publish(const wire::Id& id) {
  check_length("an ID's key", id.key(), kMaxKeyBytes);
  check_length("an ID", id.value(), kMaxIdBytes);
  wire::FromAgent message;
  generation_.stamp(message);
  *message.mutable_publish_id() = id;
  to_launcher_(message);
}

void GenerationServices::fetch(uint32_t slot, const std::string& key) {
  check_length("an ID's key", key, kMaxKeyBytes);
  if (ids_.contains(key)) return send_id(slot, key);
  std::vector<uint32_t>& waiters = id_waiters_[key];
  waiters.push_back(slot);
  if (waiters.size() > 1) return;
  wire::FromAgent message;
  generation_.stamp(message);
  message.mutable_fetch_id()->set_key(key);
  to_launcher_(message);
}

void GenerationServices::send_id(uint32_t slot, const std::string& key) {
  wire::ToWorker message;
  message.mutable_id()->set_key(key);
  message.mutable_id()->set_value(ids_.at(key));
  to_worker_(slot, message, {});
}

}  // namespace roundel::agent
