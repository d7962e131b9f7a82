#include "launcher/checkpoints/pickle.h"

#include <array>
#include <bit>
#include <charconv>

#include "common/failure.h"

namespace roundel::launcher {
namespace {

void require_sense(bool holds) {
  if (!holds) refuse("the checkpoint's Python part is not a pickle that Roundel has written");
}

std::string float_text(uint64_t big_endian) {
  std::array<char, 32> text{};
  const auto value = std::bit_cast<double>(__builtin_bswap64(big_endian));
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

}  // namespace

const Pickle::Value& Pickle::Value::operator[](size_t number) const {
  require_sense(number < items.size());
  return *items[number];
}

Pickle::Pickle(std::string_view bytes) : rest_(bytes) {
  for (uint8_t opcode = 0; (opcode = take_number(1)) != '.';) execute(opcode);
}

// The names are those of Python's pickletools.
void Pickle::execute(uint8_t opcode) {
  using enum Value::Kind;
  const auto counted = [this](size_t bytes) { return take(take_number(bytes)); };
  switch (opcode) {
    case 0x80: take(1); return;                        // PROTO
    case 0x95: take(8); return;                        // FRAME
    case '(': return marks_.push_back(stack_.size());  // MARK
    case '0': pop(1); return;                          // POP
    case '1': pop_to_mark(); return;                   // POP_MARK
    case 0x94: return memo_.push_back(&top());         // MEMOIZE
    case 'h':                                          // BINGET
    case 'j': {                                        // LONG_BINGET
      const uint64_t number = take_number(opcode == 'h' ? 1 : 4);
      require_sense(number < memo_.size());
      return stack_.push_back(memo_[number]);
    }

    case 'N': return push({});                                     // NONE
    case 0x88: return push({kNumber, "True"});                     // NEWTRUE
    case 0x89: return push({kNumber, "False"});                    // NEWFALSE
    case 'K': return push({kNumber, concat(take_number(1))});      // BININT1
    case 'M': return push({kNumber, concat(take_number(2))});      // BININT2
    case 'J': return push_integer(take(4));                        // BININT
    case 0x8a: return push_integer(counted(1));                    // LONG1
    case 0x8b: return push_integer(counted(4));                    // LONG4
    case 'G': return push({kNumber, float_text(take_number(8))});  // BINFLOAT
    case 0x8c: return push({kText, std::string(counted(1))});      // SHORT_BINUNICODE
    case 'X': return push({kText, std::string(counted(4))});       // BINUNICODE
    case 0x8d: return push({kText, std::string(counted(8))});      // BINUNICODE8
    case 'C': return push({kBytes, std::string(counted(1))});      // SHORT_BINBYTES
    case 'B': return push({kBytes, std::string(counted(4))});      // BINBYTES
    case 0x8e:                                                     // BINBYTES8
    case 0x96: return push({kBytes, std::string(counted(8))});     // BYTEARRAY8

    case ')':                                                       // EMPTY_TUPLE
    case ']':                                                       // EMPTY_LIST
    case '}':                                                       // EMPTY_DICT
    case 0x8f: return push({kCollection});                          // EMPTY_SET
    case 0x85:                                                      // TUPLE1
    case 0x86:                                                      // TUPLE2
    case 0x87: return push({kCollection, "", pop(opcode - 0x84)});  // TUPLE3
    case 't':                                                       // TUPLE
    case 0x91: return push({kCollection, "", pop_to_mark()});       // FROZENSET
    case 'a':                                                       // APPEND
    case 'e':                                                       // APPENDS
    case 0x90:                                                      // ADDITEMS
      for (const Value* item : opcode == 'a' ? pop(1) : pop_to_mark()) top().items.push_back(item);
      return;
    case 's': return add_pairs(pop(2));         // SETITEM
    case 'u': return add_pairs(pop_to_mark());  // SETITEMS

    case 0x93: return push({kGlobal, pop(2)[1]->text});  // STACK_GLOBAL
    case 'R':                                            // REDUCE
    case 0x81: return push_call(2);                      // NEWOBJ
    case 0x92: return push_call(3);                      // NEWOBJ_EX
    case 'Q': return push({kPersistentId, "", pop(1)});  // BINPERSID
    case 'b': {                                          // BUILD
      const Value* state = pop(1)[0];
      top().state = state;
      return;
    }
    default: require_sense(false);
  }
}

std::string_view Pickle::take(uint64_t bytes) {
  require_sense(bytes <= rest_.size());
  const std::string_view taken = rest_.substr(0, bytes);
  rest_.remove_prefix(bytes);
  return taken;
}

uint64_t Pickle::take_number(size_t bytes) {
  uint64_t number = 0;
  take(bytes).copy(reinterpret_cast<char*>(&number), bytes);
  return number;
}

void Pickle::push_integer(std::string_view bytes) {
  int64_t number = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
  if (bytes.size() > sizeof number) return push({});
  bytes.copy(reinterpret_cast<char*>(&number), bytes.size());
  push({Value::Kind::kNumber, concat(number)});
}

void Pickle::push_call(size_t operands) {
  const std::vector<const Value*> parts = pop(operands);
  push({Value::Kind::kCall, parts[0]->text, parts[1]->items});
}

void Pickle::add_pairs(const std::vector<const Value*>& keys_and_values) {
  for (size_t i = 0; i + 1 < keys_and_values.size(); i += 2)
    top().pairs.emplace_back(keys_and_values[i], keys_and_values[i + 1]);
}

Pickle::Value& Pickle::top() const {
  require_sense(!stack_.empty());
  return *stack_.back();
}

std::vector<const Pickle::Value*> Pickle::pop(size_t count) {
  require_sense(count <= stack_.size());
  std::vector<const Value*> values(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
  stack_.resize(stack_.size() - count);
  return values;
}

std::vector<const Pickle::Value*> Pickle::pop_to_mark() {
  require_sense(!marks_.empty());
  const size_t mark = marks_.back();
  marks_.pop_back();
  return pop(stack_.size() - mark);
}

}  // namespace roundel::launcher
