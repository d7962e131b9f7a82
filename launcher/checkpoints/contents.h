#pragma once

#include <map>
#include <set>

#include "checkpoint/reader.h"

namespace roundel::launcher {

struct NamedTensor {
  std::string name;
  std::string_view type;  ///< As safetensors spells it.
  size_t element_bytes = 0;
  std::vector<int64_t> shape;
  std::function<std::string()> read;  ///< Its elements, in row-major order.
};

/// A checkpoint under the names that its program had. In a Python state they are paths, such as
/// "model.0.weight".
struct Contents {
  std::vector<NamedTensor> tensors;
  std::map<std::string, std::string> scalars;  ///< The attributes that are a number or a text.
  std::vector<std::string> opaque;             ///< The tensors that only Python can rebuild.
  std::set<std::string> per_rank;  ///< The names of what differs between ranks. It is rank 0's here.
};

/// The result keeps the reference. Throws Failure.
[[nodiscard]] Contents find_contents(const checkpoint::Reader& file);

}  // namespace roundel::launcher
