#include "control/build.h"

namespace roundel {

std::string_view cuda_of_build() {
#ifdef ROUNDEL_CUDA_VERSION
  return ROUNDEL_CUDA_VERSION;
#else
  return {};
#endif
}

}  // namespace roundel
