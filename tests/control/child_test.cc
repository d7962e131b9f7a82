#include "control/child.h"

#include <csignal>

#include <catch2/catch.hpp>

#include "control/descriptors.h"
#include "tests/control/run_until.h"

namespace roundel {
namespace {

struct Shell {
  [[nodiscard]] Spawn spawn(const std::string& script, const std::string& program = "/bin/sh") const {
    return {program, {"sh", "-c", script}, {"PATH=/usr/bin:/bin"}, "/", null.get(), null.get(), null.get()};
  }

  Exit run(const std::string& script) {
    Exit result;
    const Child child(loop, spawn(script), [&](Exit exit) { result = exit; });
    run_until(loop, [&] { return !child.running(); });
    return result;
  }

  EventLoop loop;
  Fd null = duplicate(open_null().get());
};

TEST_CASE_METHOD(Shell, "a child's end is reported as a shell would") {
  CHECK(run("exit 42").describe() == "exited with status 42");
  const Exit killed = run("kill -TERM $$");
  CHECK(killed.describe() == "was killed by SIGTERM");
  CHECK(killed.status() == 143);
}

TEST_CASE_METHOD(Shell, "a program that cannot start is an error at once") {
  CHECK_THROWS_WITH(Child(loop, spawn("", "/no/such/program"), nullptr),
                    "cannot run /no/such/program: No such file or directory");
}

TEST_CASE_METHOD(Shell, "a child does not outlive its owner") {
  const pid_t pid = Child(loop, spawn("exec sleep 600"), nullptr).pid();
  CHECK(::kill(pid, 0) != 0);
}

TEST_CASE("a program is looked up as a shell would") {
  CHECK(find_program("sh", "/nowhere:/bin", "/").value_or("") == "/bin/sh");
  CHECK(find_program("sh", "/nowhere:", "/bin").value_or("") == "./sh");
  CHECK(find_program("bin/sh", "/nowhere", "/").value_or("") == "bin/sh");
  CHECK(!find_program("bin", "/", "/"));
}

}  // namespace
}  // namespace roundel
