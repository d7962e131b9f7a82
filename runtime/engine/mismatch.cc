#include "runtime/engine/mismatch.h"

#include <algorithm>

#include "common/concat.h"
#include "runtime/generation/topology.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {
namespace {

constexpr size_t kMostSides = 4;

/// The first tensor of a group at which the two differ, or 0.
size_t differing_tensor(const Description& a, const Description& b) {
  if (a.tensors.size() != b.tensors.size()) return 0;
  const auto at = std::mismatch(a.tensors.begin(), a.tensors.end(), b.tensors.begin()).first;
  return at == a.tensors.end() ? 0 : at - a.tensors.begin();
}

const char* difference(const Description& a, const Description& b, size_t tensor) {
  if (a.terms.kind != b.terms.kind) return "kind";
  if (a.name != b.name) return "name";
  if (a.tensors.size() != b.tensors.size()) return "number of tensors";
  if (a.terms.op != b.terms.op) return "reduce op";
  if (a.terms.root != b.terms.root) return "root";
  if (a.terms.alone != b.terms.alone) return "fusion";
  if (a.tensors == b.tensors) return "scale factors";
  if (a.tensors[tensor].on_gpu != b.tensors[tensor].on_gpu) return "device";
  return a.tensors[tensor].element != b.tensors[tensor].element ? "type" : "shape";
}

std::string show(const Description& description, size_t tensor, bool with_device) {
  const Terms& terms = description.terms;
  if (terms.kind == Kind::kAgreement) return printable(description.subject, 400);
  if (terms.kind == Kind::kDestroy) return "has destroyed the group, or is exiting";
  std::string text = name_of(terms.kind);
  if (description.number != 0 && !description.name.empty()) text += ' ' + in_quotes(description.name);
  if (reduces(terms.kind)) text += concat(" (", name_of(terms.op), ')');
  const size_t tensors = description.tensors.size();
  if (tensors > 1) text += concat(" of ", tensors, " tensors");
  if (tensor < tensors) {
    const TensorType& type = description.tensors[tensor];
    text += concat(tensors > 1 ? concat(", tensor ", tensor, " being ") : " of ", name_of(type.element), ' ',
                   type.shape_text());
    if (with_device) text += type.on_gpu ? " on a GPU" : " on the CPU";
  }
  const bool comes_from_root = terms.kind == Kind::kBroadcast || terms.kind == Kind::kScatter;
  if (has_root(terms.kind)) text += concat(comes_from_root ? " from rank " : " to rank ", terms.root);
  if (terms.prescale != 1) text += concat(", prescale ", terms.prescale);
  if (terms.postscale != 1) text += concat(", postscale ", terms.postscale);
  if (terms.alone != 0) text += ", alone";
  return text;
}

}  // namespace

std::string explain_mismatch(std::span<const Side> sides, const GroupTraits& group) {
  const Description& first = *sides[0].description;
  const Description& second = *sides[1].description;
  const size_t tensor = differing_tensor(first, second);
  const std::string_view about = difference(first, second, tensor);
  const bool about_sets = first.terms.kind == Kind::kAgreement;
  const std::string place = group.name.empty() ? "" : " of group " + in_quotes(group.name);
  std::string text = "ranks disagree about ";
  if (about_sets) {
    text += group.name.empty() ? "their process sets:" : "a new group:";
  } else {
    text += concat("the ", about, " of operation ",
                   first.number != 0 ? concat('#', first.ordinal()) : first.label(), place, ':');
  }
  for (const Side& side : sides.first(std::min(sides.size(), kMostSides))) {
    text += concat("\n  ", list_ranks(side.ranks), ": ", show(*side.description, tensor, about == "device"));
  }
  if (sides.size() > kMostSides) text += concat("\n  and ", sides.size() - kMostSides, " more ways");
  if (group.is_ordered && !about_sets) {
    text += "\nAll ranks of the group must call the same collectives, in the same order.";
  } else if (first.name.empty() && !about_sets) {
    text +=
        "\nUnnamed operations must come in the same order on every rank; name them if the order may differ.";
  }
  return text;
}

std::string explain_refusal_while_joined(const Description& description, std::span<const int> joined) {
  return concat(description.title(), " needs every rank, but ", list_ranks(joined),
                " called join. Until all have joined, only allreduce, allgather and barrier can run");
}

}  // namespace roundel::runtime
