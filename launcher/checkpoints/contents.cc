#include "launcher/checkpoints/contents.h"

#include <algorithm>
#include <set>

#include "launcher/checkpoints/pickle.h"

namespace roundel::launcher {
namespace {

using Value = Pickle::Value;
using Shape = std::vector<int64_t>;

// Both by element type.
constexpr auto kSafetensorsTypes = std::to_array<std::string_view>(
    {"U8", "I8", "U16", "I16", "U32", "I32", "U64", "I64", "F16", "BF16", "F32", "F64", "BOOL"});
constexpr auto kNumpyTypes = std::to_array<std::string_view>(
    {"u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "bfloat16", "f4", "f8", "b1"});
constexpr size_t kDeepest = 200;

Shape numbers_of(const Value& tuple) {
  Shape numbers;
  for (const Value* item : tuple.items) numbers.push_back(std::strtoll(item->text.c_str(), nullptr, 10));
  return numbers;
}

NamedTensor tensor_of(const checkpoint::Reader& file, size_t number, std::string name) {
  const checkpoint::Entry& entry = file.entries()[number];
  return {std::move(name), kSafetensorsTypes[entry.element], checkpoint::kElementBytes[entry.element],
          entry.shape, [&file, number] { return file.read(number); }};
}

bool is_per_rank(const checkpoint::Reader& file, size_t number) {
  return file.entries()[number].scope == checkpoint::Scope::kPerRank;
}

/// As torch.permute, for a tensor that was stored in the order of its memory, such as channels last.
void permute(NamedTensor& tensor, const Shape& axes) {
  const Shape stored = tensor.shape;
  Shape sorted = axes;
  std::ranges::sort(sorted);
  for (size_t axis = 0; axis < std::max(stored.size(), axes.size()); ++axis) {
    if (axes.size() != stored.size() || sorted[axis] != static_cast<int64_t>(axis))
      refuse("the checkpoint has no order of axes that fits ", tensor.name);
  }
  std::vector<size_t> strides;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    tensor.shape[axis] = stored[axes[axis]];
    strides.push_back(tensor.element_bytes);
    for (size_t inner = axes[axis] + 1; inner < stored.size(); ++inner) strides.back() *= stored[inner];
  }
  tensor.read = [read = tensor.read, shape = tensor.shape, strides, width = tensor.element_bytes] {
    const std::string source = read();
    std::string target;
    target.reserve(source.size());
    for (size_t element = 0; element < source.size() / width; ++element) {
      size_t offset = 0;
      for (size_t axis = shape.size(), rest = element; axis-- > 0; rest /= shape[axis])
        offset += rest % shape[axis] * strides[axis];
      target.append(source, offset, width);
    }
    return target;
  };
}

/// For a tensor that was stored with a last dimension for the bytes of an element. Returns whether
/// safetensors has its type.
bool retype_bytes(NamedTensor& tensor, const std::string& type) {
  const std::map<std::string_view, std::pair<std::string_view, int64_t>> known = {
      {"complex64", {"C64", 8}}, {"float8_e4m3fn", {"F8_E4M3", 1}}, {"float8_e5m2", {"F8_E5M2", 1}}};
  const auto found = known.find(type);
  if (found == known.end() || tensor.element_bytes != 1 || tensor.shape.empty() ||
      tensor.shape.back() != found->second.second)
    return false;
  tensor.type = found->second.first;
  tensor.element_bytes = static_cast<size_t>(tensor.shape.back());
  tensor.shape.pop_back();
  return true;
}

/// Walks the pickles of a Python state.
class Finder {
 public:
  Finder(const checkpoint::Reader& file, Contents& contents) : file_(file), contents_(contents) {
    for (size_t number = 0; number < file.entries().size(); ++number)
      numbers_[file.entries()[number].name] = number;
  }

  /// Those in the object of that number.
  void add_attributes(size_t number) {
    const std::string bytes = file_.read(number);
    const Pickle metadata(bytes);
    if (metadata.root()[0].text != "1")
      refuse("the checkpoint's Python part is from a later release; update Roundel");
    for (const size_t part : {2, 1}) {
      for (const auto& [name, pickle] : metadata.root()[part].pairs) {
        add_attribute(name->text, pickle->text);
        if (is_per_rank(file_, number)) contents_.per_rank.insert(name->text);
      }
    }
  }

 private:
  void add_attribute(const std::string& name, std::string_view bytes) {
    const Pickle pickle(bytes);
    const Value& root = pickle.root();
    if (root.kind == Value::Kind::kNumber || root.kind == Value::Kind::kText)
      contents_.scalars[name] = root.text;
    seen_.clear();
    walk(root, name, 0);
  }

  // NOLINTNEXTLINE(misc-no-recursion): the depth is bounded.
  void walk(const Value& value, const std::string& path, size_t depth) {
    if (value.kind == Value::Kind::kPersistentId) return add_entry(value[0], path);
    const bool is_call = value.kind == Value::Kind::kCall;
    if (is_call && value.text == "_frombuffer" && add_array(value, path)) return;
    if (is_call &&
        (value.text == "_frombuffer" || value.text == "_reconstruct" || value.text.starts_with("_rebuild")))
      return contents_.opaque.push_back(path);
    if (depth == kDeepest || !seen_.insert(&value).second) return;
    for (size_t i = 0; i < value.items.size(); ++i) walk(value[i], concat(path, '.', i), depth + 1);
    for (size_t i = 0; const auto& [key, item] : value.pairs) {
      walk(*item, concat(path, '.', key->text.empty() ? concat(i) : key->text), depth + 1);
      ++i;
    }
    if (value.state != nullptr) walk(*value.state, path, depth + 1);
  }

  void add_entry(const Value& id, const std::string& path) {
    const auto found = numbers_.find(id[0].text);
    if (found == numbers_.end()) refuse("the checkpoint lacks the tensor for ", path);
    NamedTensor tensor = tensor_of(file_, found->second, path);
    if (is_per_rank(file_, found->second)) contents_.per_rank.insert(path);
    const Value* axes = &id[1];
    for (const auto& [key, item] : id[1].pairs) {
      if (key->text == "axes") axes = item;
      if (key->text == "dtype" && !retype_bytes(tensor, item->text)) return contents_.opaque.push_back(path);
    }
    if (axes->kind == Value::Kind::kCollection) permute(tensor, numbers_of(*axes));
    if (id[1].text == "bfloat16" && tensor.element_bytes == 2) tensor.type = "BF16";
    contents_.tensors.push_back(std::move(tensor));
  }

  /// NumPy's arguments are the bytes, the type, the shape and the order.
  bool add_array(const Value& call, const std::string& path) {
    const Value& type = call[1];
    const size_t element = std::ranges::find(kNumpyTypes, type[0].text) - kNumpyTypes.begin();
    if (element == kNumpyTypes.size() || call[3].text != "C" || type.state == nullptr ||
        (*type.state)[1].text == ">")
      return false;
    const checkpoint::Entry entry{.element = static_cast<uint8_t>(element), .shape = numbers_of(call[2])};
    if (entry.bytes() != call[0].text.size()) return false;
    contents_.tensors.push_back({path, kSafetensorsTypes[element], checkpoint::kElementBytes[element],
                                 entry.shape, [bytes = call[0].text] { return bytes; }});
    return true;
  }

  const checkpoint::Reader& file_;
  Contents& contents_;
  std::map<std::string, size_t> numbers_;  ///< Of the entries, by name.
  std::set<const Value*> seen_;
};

}  // namespace

Contents find_contents(const checkpoint::Reader& file) {
  Contents contents;
  const std::vector<checkpoint::Entry>& entries = file.entries();
  const auto is_python = [](const checkpoint::Entry& entry) {
    return entry.is_object && (entry.name == "python" || entry.name == "python.rank");
  };
  const bool has_python = std::ranges::any_of(entries, is_python);
  Finder finder(file, contents);
  for (size_t number = 0; number < entries.size(); ++number) {
    const checkpoint::Entry& entry = entries[number];
    if (is_python(entry)) finder.add_attributes(number);
    if (has_python) continue;
    contents.tensors.push_back(tensor_of(file, number, entry.name));
    if (is_per_rank(file, number)) contents.per_rank.insert(entry.name);
  }
  return contents;
}

}  // namespace roundel::launcher
