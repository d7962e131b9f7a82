#include "collectives/schedules/trees.h"

#include "collectives/schedules/host_stages.h"

namespace roundel::collectives::schedules {
namespace {

/// The hop in which a node of a heap receives.
int hop_to(int node, int degree) {
  int hop = 0;
  for (; node > 0; node = (node - 1) / degree) ++hop;
  return hop;
}

/// Each tree is a heap of the hosts after the root's, which begins at another place among them.
class Trees final : public Schedule {
 public:
  Trees(const Member& member, const TreePlan& plan, size_t bytes, int root)
      : member_(member),
        degree_(plan.degree),
        rails_(plan.cut.rails),
        root_host_(member.layout.host_of(root)),
        nodes_(member.layout.hosts() - 1),
        hops_(tree_depth(nodes_ + 1, degree_)),
        own_{0, member.index == root ? bytes : 0},
        stages_(member, Tiling(bytes, plan.cut, degree_), rails_, {1, 0, {0, bytes}}) {
    pipeline_ = {plan.cut.slabs, hops_ + (member.is_staged() ? 3 : 0), plan.cut.window, 0,
                 member.is_staged() ? stages_.shared_bytes(0) : 0};
    for (int tree = 0; tree < degree_ && stages_.is_on_a_rail(); ++tree) list_edges(tree);
  }

  void round(size_t slab, int round, Steps& steps) const override {
    const int hop = member_.is_staged() ? round - 1 : round;
    const Blocks all = stages_.tiling().all();
    if (hop < 0) return member_.host == root_host_ ? stages_.share_input(slab, all, own_, steps) : void();
    if (hop == hops_) return member_.host == root_host_ ? void() : steps.barrier();
    if (hop > hops_)
      return own_.count != 0 ? keep_input(slab, steps) : stages_.take_results(slab, all, steps);

    const bool sends_input = own_.count != 0 && !member_.is_staged();
    for (const Edge& edge : edges_) {
      if (edge.hop != hop) continue;
      stages_.for_each_run(slab, {edge.tree, 1}, [&](const Tiling::Run& run) {
        if (!edge.sends) return steps.receive(edge.peer, stages_.result(run), run.slice.count);
        steps.send(edge.peer, sends_input ? stages_.input(run.slice.first) : stages_.result(run),
                   run.slice.count);
      });
    }
    if (sends_input && hop == 0) keep_input(slab, steps);
  }

  [[nodiscard]] LinkSet link_set() const override {
    return {LinkSet::Kind::kTrees, rails_, {degree_, root_host_}};
  }

  [[nodiscard]] std::vector<int> peers() const override {
    std::vector<int> found;
    found.reserve(edges_.size());
    for (const Edge& edge : edges_) found.push_back(edge.peer);
    return found;
  }

 private:
  struct Edge {
    int tree;
    int hop;
    int peer;
    bool sends;
  };

  void keep_input(size_t slab, Steps& steps) const {
    for (int rail = 0; rail < rails_; ++rail) {
      stages_.tiling().for_each_run(slab, rail, stages_.tiling().all(), [&](const Tiling::Run& run) {
        steps.copy(stages_.input(run.slice.first), stages_.output(run.slice.first), run.slice.count);
      });
    }
  }

  void list_edges(int tree) {
    const int hosts = nodes_ + 1;
    const int shift = tree * nodes_ / degree_;
    const auto peer = [&](int node) {
      return member_.peer_on((root_host_ + 1 + (node + shift) % nodes_) % hosts);
    };
    if (member_.host == root_host_) return edges_.push_back({tree, 0, peer(0), true});
    const int node = ((member_.host - root_host_ - 1 + hosts) % hosts - shift + nodes_) % nodes_;
    const int hop = hop_to(node, degree_);
    edges_.push_back(
        {tree, hop, node == 0 ? member_.peer_on(root_host_) : peer((node - 1) / degree_), false});
    for (int child = node * degree_ + 1; child < std::min(nodes_, (node + 1) * degree_ + 1); ++child)
      edges_.push_back({tree, hop + 1, peer(child), true});
  }

  Member member_;
  int degree_;
  int rails_;
  int root_host_;
  int nodes_;
  int hops_;
  Slice own_;
  HostStages stages_;
  std::vector<Edge> edges_;
};

}  // namespace

int tree_depth(int hosts, int degree) { return hop_to(hosts - 2, degree) + 1; }

std::unique_ptr<Schedule> broadcast(const Member& member, const TreePlan& plan, size_t bytes, int root) {
  return std::make_unique<Trees>(member, plan, bytes, root);
}

}  // namespace roundel::collectives::schedules
