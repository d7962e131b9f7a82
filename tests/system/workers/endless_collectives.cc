// Repeats one collective until it fails, then prints why and exits with 1. Prints "ready" once under way.
//
// usage: endless_collectives OPERATION BYTES [RANK]
// RANK, if given, takes no part: it waits for a signal, and exits with 0 on SIGUSR1.
#include <csignal>
#include <future>
#include <iostream>
#include <numeric>
#include <roundel/roundel.hpp>

namespace {

class Repeater {
 public:
  Repeater(const roundel::Context& job, size_t count)
      : job_(job), values_(count), block_(count / job.size()), shared_(job.allocate<float>(count)) {}

  void run(const std::string& operation) {
    if (operation == "allreduce") job_.allreduce(values_, values_, {"step"});
    if (operation == "async") job_.allreduce_async(values_, values_, {"step"}).wait();
    if (operation == "shared") job_.allreduce(shared_, shared_, {"step"});
    if (operation == "adasum") job_.allreduce(values_, values_, {"step", ROUNDEL_ADASUM});
    if (operation == "grouped") job_.grouped_allreduce({values_, block_}, {values_, block_}, {"step"});
    if (operation == "reducescatter") job_.reducescatter(values_, block_, {"step"});
    if (operation == "allgather") job_.allgather(block_, output_, {"step"});
    if (operation == "alltoall") job_.alltoall(values_, output_, {}, {"step"});
    if (operation == "broadcast") job_.broadcast(values_, 0, {"step"});
    if (operation == "barrier") job_.barrier({"step"});
    if (operation == "join") job_.join();
    if (operation == "reduce") job_.reduce(values_, values_, 1, {"step"});
    if (operation == "gather") job_.gather(block_, values_, 1, {"step"});
    if (operation == "scatter") job_.scatter(values_, block_, 1, {"step"});
    if (operation == "allgather_into") job_.allgather_into(block_, values_, {"step"});
    if (operation == "alltoall_into") job_.alltoall_into(values_, {}, shared_, {}, {"step"});
    if (operation == "bitwise") job_.allreduce(as_bits(), as_bits(), {"step", ROUNDEL_BITWISE_XOR});
    if (operation == "send") pass_on((job_.rank() + job_.size() - 1) % job_.size());
    if (operation == "any_source") pass_on(ROUNDEL_ANY_SOURCE);
    if (operation == "groups") use_a_group();
    if (operation == "sets") job_.remove_process_set(job_.add_process_set({0, job_.size() - 1}));
  }

 private:
  roundel::Tensor as_bits() { return {values_.data(), ROUNDEL_INT32, {std::ssize(values_)}}; }

  // The send's failure arrives through its callback.
  void pass_on(int source) {
    std::promise<roundel::Error> outcome;
    auto callback = [&](roundel_status status, const char* error) { outcome.set_value({status, error}); };
    roundel::Request received = job_.recv_async(shared_, source);
    roundel::Request sent = job_.send_async(values_, (job_.rank() + 1) % job_.size());
    sent.on_completion(callback);
    const roundel::Error error = outcome.get_future().get();
    received.wait();
    if (error.status() != ROUNDEL_OK) throw roundel::Error(error);
  }

  void use_a_group() {
    std::vector<int> ranks(job_.size());
    std::iota(ranks.rbegin(), ranks.rend(), 0);
    const int group = job_.create_group("backwards", ranks, {.ordered = true});
    job_.reducescatter(values_, block_, {.process_set = group});
    job_.destroy_group(group);
  }

  const roundel::Context& job_;
  std::vector<float> values_;
  std::vector<float> block_;
  std::vector<float> output_;
  roundel::SharedBuffer<float> shared_;
};

}  // namespace

int main(int argc, char** argv) try {
  sigset_t awaited;
  sigemptyset(&awaited);
  sigaddset(&awaited, SIGUSR1);
  sigprocmask(SIG_BLOCK, &awaited, nullptr);
  // So that only the library's error can end it, never the launcher's request to stop.
  std::signal(SIGTERM, SIG_IGN);

  const roundel::Context job;
  Repeater repeater(job, std::stoul(argv[2]) / sizeof(float));
  repeater.run(argv[1]);
  std::cout << "ready" << std::endl;
  if (argc > 3 && std::stoi(argv[3]) == job.rank()) {
    int received = 0;
    sigwait(&awaited, &received);
    std::_Exit(0);
  }
  for (;;) repeater.run(argv[1]);
} catch (const std::exception& error) {
  std::cout << error.what() << std::endl;
  return 1;
}
