#include "common/failure.h"

#include <system_error>

namespace roundel {

std::string errno_text(int error) { return std::generic_category().message(error); }

void throw_errno(std::string_view action, int error) {
  std::string_view fix;
  if (error == EMFILE) fix = "; raise the limit with `ulimit -n`";
  if (error == EFBIG) fix = "; raise the limit with `ulimit -f`";
  throw Failure(Failure::Kind::kSystem, "cannot ", action, ": ", errno_text(error), fix);
}

}  // namespace roundel
