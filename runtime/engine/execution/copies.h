#pragma once

#include "runtime/engine/execution/batch.h"

namespace roundel::runtime {

void run_broadcasts(Workplace& place, Items items);
void run_allgathers(Workplace& place, Items items);
void run_alltoalls(Workplace& place, Items items);

}  // namespace roundel::runtime
