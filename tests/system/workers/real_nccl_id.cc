// Rank 0 has the real NCCL make an ID, which needs no GPU. Every rank prints it, and the others dial the
// listener whose address is in it.
#include <arpa/inet.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstring>
#include <iostream>
#include <roundel/roundel.hpp>

int main(int argc, char** argv) try {
  const roundel::Context job;
  if (job.rank() == 0) {
    void* nccl = ::dlopen(argv[argc - 1], RTLD_NOW);
    if (nccl == nullptr) throw std::runtime_error(::dlerror());
    std::string made(128, '\0');
    const auto make = reinterpret_cast<int (*)(char*)>(::dlsym(nccl, "ncclGetUniqueId"));
    if (make(made.data()) != 0) throw std::runtime_error("ncclGetUniqueId failed");
    job.publish_id("real", made);
  }
  const std::string id = job.fetch_id("real");
  sockaddr_in listener{};
  std::memcpy(&listener, id.data() + sizeof(uint64_t), sizeof listener);
  std::cout << id.size() << ' ' << std::hash<std::string>()(id) << ' ' << ::inet_ntoa(listener.sin_addr)
            << '\n';
  if (job.rank() != 0) {
    const int socket = ::socket(AF_INET, SOCK_STREAM, 0);
    const bool answered =
        ::connect(socket, reinterpret_cast<const sockaddr*>(&listener), sizeof listener) == 0;
    std::cout << (answered ? "answered" : "refused") << '\n';
    job.barrier();
    ::close(socket);
  } else {
    job.barrier();
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
