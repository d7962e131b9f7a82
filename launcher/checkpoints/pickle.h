#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace roundel::launcher {

/// The structure of a Python pickle of protocol 4 or 5. It runs nothing that the pickle names, so it needs no
/// Python, and no trust in the file.
class Pickle {
 public:
  struct Value {
    enum class Kind { kOther, kNumber, kText, kBytes, kCollection, kGlobal, kCall, kPersistentId };

    Kind kind = Kind::kOther;
    std::string text{};  ///< A number as Python prints it; or the name of a global, or of the one called.
    /// The elements; a call's arguments; or the one id.
    std::vector<const Value*> items{};
    std::vector<std::pair<const Value*, const Value*>>
        pairs{};                   ///< Of a dictionary, or a call that gives one.
    const Value* state = nullptr;  ///< For __setstate__.

    /// Throws Failure if there is no such item.
    [[nodiscard]] const Value& operator[](size_t number) const;
  };

  /// Throws Failure.
  explicit Pickle(std::string_view bytes);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  [[nodiscard]] const Value& root() const { return top(); }

 private:
  void execute(uint8_t opcode);
  std::string_view take(uint64_t bytes);
  uint64_t take_number(size_t bytes);
  void push(Value value) { stack_.push_back(&values_.emplace_back(std::move(value))); }
  void push_integer(std::string_view bytes);
  void push_call(size_t operands);
  void add_pairs(const std::vector<const Value*>& keys_and_values);
  [[nodiscard]] Value& top() const;
  std::vector<const Value*> pop(size_t count);
  std::vector<const Value*> pop_to_mark();

  std::string_view rest_;
  std::deque<Value> values_;
  std::vector<Value*> stack_;
  std::vector<Value*> memo_;
  std::vector<size_t> marks_;
};

}  // namespace roundel::launcher
