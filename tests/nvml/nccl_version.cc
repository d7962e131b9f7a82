#include <csignal>

#include "machine.h"

extern "C" [[gnu::visibility("default")]] int ncclGetVersion(int* version) {
  const std::string described = stand_in::read_machine().nccl;
  if (described == "crash") std::raise(SIGKILL);
  *version = std::stoi(described);
  return 0;
}
