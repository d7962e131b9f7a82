#pragma once

#include <deque>
#include <string>

#include "collectives/streams.h"
#include "runtime/engine/operation.h"

namespace roundel::runtime {

/// What two ranks say to each other about one send.
struct Message {
  enum class Kind : uint8_t {
    kOffer,   ///< From the sender. A small tensor's bytes come with it.
    kAccept,  ///< From the receiver, once a receive matches,
    kRefuse,  ///< or matches but is of another type or size.
    kData,    ///< From the sender: the bytes of a large tensor,
    kLaunch,  ///< or, for one on a GPU, its position in the launch order.
  };

  uint64_t id = 0;      ///< Counts the sender's sends.
  uint64_t number = 0;  ///< The group's, in an offer. Otherwise in the launch order.
  uint64_t count = 0;   ///< Of the author's tensor, as are `element` and `on_gpu`.
  uint64_t payload_bytes = 0;
  int32_t tag = 0;
  Kind kind = Kind::kOffer;
  DataType element = DataType::kUint8;
  uint16_t on_gpu = 0;
};

/// The messages to and from one rank. Never blocks, and throws Interrupted once it is broken.
class Channel {
 public:
  class Handler {
   public:
    /// Where the payload of a kData goes.
    [[nodiscard]] virtual std::byte* destination(int rank, const Message& message) = 0;
    /// `payload` is that of an offer.
    virtual void on_received(int rank, const Message& message, std::string payload) = 0;
    /// For a message that was queued with an operation.
    virtual void on_sent(const Message& message, Operation& operation) = 0;

   protected:
    ~Handler() = default;
  };

  Channel(collectives::Streams& streams, int rank) : streams_(streams), rank_(rank) { streams.open(rank); }

  /// The payload of a kData is in use until it has been sent.
  void queue(const Message& message, const std::byte* payload, Operation* operation);
  /// Moves a bounded number of bytes each way. Returns whether there were any.
  bool advance(Handler& handler);

  [[nodiscard]] bool is_sending() const { return !outgoing_.empty(); }
  [[nodiscard]] bool has_sent() const { return has_sent_; }

  int users = 0;  ///< The unfinished operations that name this rank.

 private:
  struct Outgoing {
    Message message;
    std::string head;
    std::span<const std::byte> rest;  ///< Of the head, and then of `bulk`.
    std::span<const std::byte> bulk;
    Operation* operation;
  };

  size_t send(Handler& handler);
  size_t receive(Handler& handler);

  collectives::Streams& streams_;
  int rank_;
  std::deque<Outgoing> outgoing_;
  bool has_sent_ = false;
  Message arriving_;
  size_t arrived_ = 0;  ///< Bytes of that message and its payload.
  std::byte* destination_ = nullptr;
  std::string offered_;
};

}  // namespace roundel::runtime
