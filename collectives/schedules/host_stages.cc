#include "collectives/schedules/host_stages.h"

namespace roundel::collectives::schedules {

void HostStages::share_terms(size_t slab, const Reduction& scaling, Steps& steps) const {
  const size_t size = size_of(scaling.output);
  for (int rail = 0; rail < rails_; ++rail) {
    if (rail == member_.local) continue;
    tiling_.for_each_run(slab, rail, tiling_.all(), [&](const Tiling::Run& run) {
      const Address from = input(run.slice.first);
      const Address to = term(member_.local, rail, run, size);
      if (scaling.is_plain()) return steps.copy(from, to, run.slice.count * size);
      steps.reduce(scaling, {&from, 1}, run.slice.count, to);
    });
  }
  steps.barrier();
}

template <class Visit>
void HostStages::for_each_result(size_t slab, Blocks blocks, Slice wanted, Visit visit) const {
  for (int rail = 0; rail < rails_ && wanted.count != 0; ++rail) {
    tiling_.for_each_run(slab, rail, blocks, [&](const Tiling::Run& run) {
      const Slice part = run.slice.within(wanted);
      if (part.count != 0)
        visit(part, shared_result(rail, run) + (part.first - run.slice.first) * tensors_.size);
    });
  }
}

void HostStages::share_input(size_t slab, Blocks blocks, Slice own, Steps& steps) const {
  for_each_result(slab, blocks, own, [&](Slice part, Address shared) {
    steps.copy(input(part.first), shared, part.count * tensors_.size);
  });
  steps.barrier();
}

void HostStages::take_results(size_t slab, Blocks blocks, Steps& steps) const {
  for_each_result(slab, blocks, tensors_.kept, [&](Slice part, Address shared) {
    steps.copy(shared, output(part.first), part.count * tensors_.size);
  });
}

}  // namespace roundel::collectives::schedules
