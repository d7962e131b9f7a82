#include "collectives/tcp/pairwise.h"

#include <array>

namespace roundel::collectives::tcp {
namespace {

// Short enough to keep both directions busy.
constexpr size_t kPairwisePieceBytes = size_t{256} << 10;

/// Walks round the members on other hosts, in one direction.
template <class Byte>
class Cursor {
 public:
  Cursor(Mesh& mesh, std::span<const SendRecv> pairs, std::span<Byte> SendRecv::*side, int direction)
      : mesh_(mesh), trades_(pairs), side_(side), direction_(direction) {
    advance(0);
  }

  [[nodiscard]] bool active() const { return !rest_.empty(); }
  [[nodiscard]] Link* link() const { return link_; }
  [[nodiscard]] std::span<Byte> piece() const {
    return rest_.first(std::min(rest_.size(), kPairwisePieceBytes));
  }

  /// Returns whether there were any bytes.
  bool advance(size_t bytes) {
    const Layout& layout = mesh_.layout();
    rest_ = rest_.subspan(bytes);
    while (rest_.empty() && ++distance_ < layout.size()) {
      const int member = (layout.me() + layout.size() + direction_ * distance_) % layout.size();
      if (layout.host_of(member) == layout.host()) continue;
      rest_ = trades_[member].*side_;
      if (!rest_.empty()) link_ = &mesh_.to_member(member);
    }
    return bytes != 0;
  }

 private:
  Mesh& mesh_;
  std::span<const SendRecv> trades_;
  std::span<Byte> SendRecv::*side_;
  int direction_;
  int distance_ = 0;
  Link* link_ = nullptr;
  std::span<Byte> rest_;
};

}  // namespace

// A rank sends to the member d places on when that member expects the one d places back. The pair with the
// smallest distance can always go on, so there is no deadlock, and no rank is flooded by all at once.
void pairwise_alltoall(Mesh& mesh, std::span<const SendRecv> pairs) {
  Cursor out(mesh, pairs, &SendRecv::out, 1);
  Cursor in(mesh, pairs, &SendRecv::in, -1);
  LinkWaiter waiter = mesh.waiter();
  while (out.active() || in.active()) {
    const bool sent = out.active() && out.advance(out.link()->send(out.piece().data(), out.piece().size()));
    const bool got = in.active() && in.advance(in.link()->receive(in.piece().data(), in.piece().size()));
    const std::array<LinkWaiter::Interest, 2> interests{
        {{out.link(), out.active(), false}, {in.link(), false, in.active()}}};
    waiter.after_pass(sent || got, interests);
  }
}

}  // namespace roundel::collectives::tcp
