#include "bench/simulator/value.h"

#include "common/concat.h"

namespace roundel::simulator {
namespace {

// SplitMix64's finalizer.
uint64_t scramble(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

}  // namespace

Value Value::input(int member, collectives::DataType type, size_t shift) {
  const uint64_t hash = scramble(member + 0x9e3779b97f4a7c15);
  return {shift, hash, hash, 1, type};
}

Value combine(const collectives::Reduction& whole, const collectives::Reduction& step,
              std::span<const Value> sources) {
  const bool prescales = step.prescale != 1;
  const bool finishes = step.postscale != 1 || step.divisor != 1;
  if (sources.empty()) throw Fault("it reduces no sources");
  if (step.op != whole.op || (prescales && step.prescale != whole.prescale) ||
      (finishes && (step.postscale != whole.postscale || step.divisor != whole.divisor)))
    throw Fault("it reduces with another operator or factor than the caller's");

  const Value& first = sources[0];
  Value sum{.shift = first.shift / size_of(step.input) * size_of(step.output),
            .type = step.output,
            .is_prescaled = prescales || first.is_prescaled,
            .is_finished = finishes,
            .is_rounded = step.output != working_type(step.input)};
  for (const Value& source : sources) {
    if (source.type != step.input) throw Fault("it takes a source for another type than it has");
    if (source.shift != first.shift || source.shift % size_of(step.input) != 0)
      throw Fault("it combines different elements");
    if (source.is_rounded) throw Fault("it goes on with a value that has been rounded");
    if (source.is_finished) throw Fault("it goes on with a value that has been postscaled or divided");
    if (prescales && (source.is_prescaled || source.terms > 1)) throw Fault("it prescales twice, or a sum");
    if (source.is_prescaled != first.is_prescaled) throw Fault("only some of the terms are prescaled");
    sum.order = sum.terms == 0 ? source.order : scramble(scramble(sum.order) + source.order);
    sum.members += source.members;
    sum.terms += source.terms;
  }
  return sum;
}

void require_result(const Value& found, const Value& wanted) {
  if (found.terms == 0) throw Fault("it is never written");
  if (found.type != wanted.type) throw Fault("it has the wrong type");
  if (found.shift != wanted.shift) throw Fault("it comes from the wrong place");
  if (found.terms != wanted.terms) throw Fault(concat("it has ", found.terms, " terms of ", wanted.terms));
  if (found.members != wanted.members) throw Fault("it has one member's term in place of another's");
  if (found.is_prescaled != wanted.is_prescaled) throw Fault("it is not prescaled");
  if (found.is_finished != wanted.is_finished) throw Fault("it is not postscaled or divided");
}

}  // namespace roundel::simulator
