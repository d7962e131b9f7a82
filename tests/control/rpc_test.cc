#include "control/rpc.h"

#include <catch2/catch.hpp>

#include "control/descriptors.h"
#include "tests/control/run_until.h"

namespace roundel {
namespace {

TEST_CASE("a stream carries messages in order, beyond gRPC's default size, and reports its end") {
  EventLoop loop;
  auto [near, far] = make_socket_pair();
  std::string called;
  bool closed = false;
  std::unique_ptr<Stream> echo;
  const RpcServer server(loop, std::move(far), [&](std::string_view method, std::unique_ptr<Stream> stream) {
    called = method;
    echo = std::move(stream);
    echo->receive([&](const std::string& message) { echo->send(message); }, [&] { closed = true; });
  });
  RpcClient client(loop);
  auto streams = client.call(std::move(near), {"/test/Echo"});

  const std::vector<std::string> sent{"first", "", std::string(5 << 20, 'x'), "last"};
  std::vector<std::string> received;
  streams[0]->receive([&](const std::string& message) { received.push_back(message); }, [] {});
  for (const std::string& message : sent) streams[0]->send(message);
  run_until(loop, [&] { return received.size() == sent.size(); });
  streams.clear();
  run_until(loop, [&] { return closed; });
  echo.reset();

  CHECK(called == "/test/Echo");
  const bool intact = received == sent;
  CHECK(intact);
}

}  // namespace
}  // namespace roundel
