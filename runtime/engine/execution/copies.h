#pragma once

#include "runtime/engine/execution/batch.h"

namespace roundel::runtime {

void run_broadcasts(Workspace& space, Items items);
void run_allgathers(Workspace& space, Items items);
void run_allgathers_into(Workspace& space, Items items);

}  // namespace roundel::runtime
