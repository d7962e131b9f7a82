#include "tests/launcher/membership/script.h"

namespace roundel::launcher {
namespace {

TEST_CASE_METHOD(Script, "workers that never join make a job that succeeds") {
  start();
  CHECK(exit(1, 0).empty());
  CHECK(exit(2, 0).empty());
  CHECK(exit(0, 0) == "finish");
  CHECK(status() == 0);
  CHECK(summary().empty());
}

TEST_CASE_METHOD(Script, "a host that is ready twice does not stand in for another") {
  CHECK(on(event::HostReady{0}).empty());
  CHECK(on(event::HostReady{0}).empty());
  CHECK(on(event::HostReady{1}) == "start");
}

TEST_CASE_METHOD(Script, "a fault before the start ends the job with nothing started") {
  CHECK(on(event::HostReady{0}).empty());
  CHECK(on(event::Fault{"no such command"}) == "finish");
  CHECK(on(event::HostReady{1}).empty());
  CHECK(status() == kOwnFailureStatus);
}

TEST_CASE_METHOD(Script, "the next generation forms when the last worker has joined again") {
  start_and_form();
  CHECK(leave(0, 1) == "farewell 1: rank 0");
  CHECK(arrive(0).empty());
  CHECK(leave(2, 1).empty());
  CHECK(arrive(2).empty());
  CHECK(leave(1, 1).empty());
  CHECK(arrive(1) == "form 7.2: 0/0 0/1 1/0");

  SECTION("and news of the old one is dropped") {
    CHECK(leave(2, 1, Cause::kFault).empty());
    CHECK(leave(1, 2) == "farewell 2: rank 1");
  }
}

TEST_CASE_METHOD(Script, "a worker that gave up waiting is waited for") {
  start();
  CHECK(arrive(0).empty());
  CHECK(arrive(0).empty());
  CHECK(arrive(1).empty());
  CHECK(leave(0, 0).empty());
  CHECK(arrive(2).empty());
  CHECK(arrive(0) == "form 7.1: 0/0 0/1 1/0");
}

TEST_CASE_METHOD(Script, "a worker that gave up and came back while the formation travelled is a member") {
  start_and_form();
  CHECK(leave(2, 0).empty());
  CHECK(arrive(2).empty());
  CHECK(leave(2, 1) == "farewell 1: rank 2");
}

TEST_CASE_METHOD(Script, "once a worker has ended, those who wait and those who come later are refused") {
  start();
  CHECK(arrive(0).empty());
  CHECK(exit(2, 0) == "refuse 0/0");
  CHECK(arrive(1) == "refuse 0/1");
  CHECK(exit(0, 1) == "stop SIGTERM after report");
  CHECK(exit(1, 1) == "finish");
  CHECK(summary() ==
        "roundel: job failed after 41.2 s: rank 0 gave 1\n  before that: rank 2 gave 0\n"
        "  rank 1 failed as a result\n");
}

TEST_CASE_METHOD(Script, "a failure aborts the generation, stops the others and gives the status") {
  start_and_form();
  CHECK(exit(2, 42) == "abort 1: rank 2; stop SIGTERM after report");
  CHECK(exit(2, 43).empty());
  CHECK(stopped(1).empty());
  CHECK(stopped(0) == "finish");
  CHECK(status() == 42);
  CHECK(summary() ==
        "roundel: job failed after 41.2 s: rank 2 gave 42\n  ranks 0-1 were stopped as a result\n");
}

TEST_CASE_METHOD(Script, "a failure that nothing explains is not listed as a consequence") {
  start();
  exit(1, 3);
  exit(0, 4);
  stopped(2);
  CHECK_THAT(summary(),
             Catch::EndsWith("rank 1 gave 3\n  rank 0 failed too\n  rank 2 was stopped as a result\n"));
}

TEST_CASE_METHOD(Script, "a generation announces its first departure and its first failure only") {
  start_and_form();
  CHECK(leave(0, 1) == "farewell 1: rank 0");
  CHECK(leave(1, 1, Cause::kFault) == "abort 1: rank 1");
  CHECK(leave(2, 1, Cause::kFault).empty());
}

TEST_CASE_METHOD(Script, "a rank that left first and exits slowly is awaited") {
  start_and_form();
  CHECK(leave(2, 1) == "farewell 1: rank 2");
  CHECK(leave(0, 1, Cause::kConsequence).empty());
  CHECK(exit(0, 1) == "abort 1: rank 0; stop SIGTERM after report awaiting 1/0");
  CHECK(exit(1, 2, true).empty());

  SECTION("its failure is the cause") {
    CHECK(exit(2, 42) == "finish");
    CHECK(status() == 42);
  }
  SECTION("its success still explains the others' failure") {
    CHECK(exit(2, 0) == "finish");
    CHECK(summary() ==
          "roundel: job failed after 41.2 s: rank 0 gave 1\n  before that: rank 2 left\n"
          "  rank 1 failed as a result\n");
  }
  SECTION("it is the cause even if it has to be stopped") {
    CHECK(stopped(2) == "finish");
    CHECK(status() == 1);
    CHECK_THAT(summary(), Catch::Contains("s: rank 2 on b left the job first") &&
                              Catch::EndsWith("exited\n  ranks 0-1 failed as a result\n"));
  }
}

TEST_CASE_METHOD(Script, "a failure after an ordinary shutdown awaits nobody") {
  start_and_form();
  leave(0, 1);
  leave(2, 1);
  CHECK(exit(2, 3) == "abort 1: rank 2; stop SIGTERM after report");
}

TEST_CASE_METHOD(Script, "a killed rank is the cause, though a peer reported the broken link first") {
  start_and_form();
  CHECK(leave(0, 1, Cause::kFault) == "abort 1: rank 0");
  CHECK(exit(0, 1) == "stop SIGTERM after report");
  CHECK(exit(2, 137, true).empty());
  CHECK(exit(1, 1, true) == "finish");
  CHECK(status() == 137);
}

TEST_CASE_METHOD(Script, "a lost host takes its workers with it") {
  start_and_form();
  CHECK(on(event::HostLost{0, "lost a"}) == "drop 0; abort 1: rank 0; stop SIGTERM after report");
  CHECK(on(event::HostLost{0, "lost a again"}).empty());
  CHECK(exit(1, 9).empty());
  CHECK(exit(2, 1, true) == "finish");
  CHECK(status() == kOwnFailureStatus);
  CHECK(summary() == "roundel: job failed after 41.2 s: lost a\n  rank 2 failed as a result\n");
}

TEST_CASE_METHOD(Script, "a host is dropped after its timeout of silence") {
  start();
  CHECK(pass(seconds(60)).empty());

  SECTION("and no sooner") {
    CHECK(pass(seconds(1)) == "drop 1; stop SIGTERM");
    CHECK_THAT(summary(), Catch::Contains("b has been silent for 60 s"));
  }
  SECTION("which a heartbeat begins anew") {
    on(event::Heard{1});
    CHECK(pass(seconds(60)).empty());
  }
  SECTION("unless it is done") {
    on(event::HostDone{1});
    CHECK(pass(seconds(600)).empty());
  }
}

TEST_CASE_METHOD(Script, "a launcher that was paused drops nobody in haste") {
  start();
  pass(seconds(1));
  now += seconds(600);
  CHECK(pass(seconds(60)).empty());
  CHECK(pass(seconds(2)) == "drop 1; stop SIGTERM");
}

TEST_CASE_METHOD(Script, "an interrupt leaves the generation alive, and a second one forces the stop") {
  start_and_form();
  CHECK(on(event::Interrupted{SIGINT}) == "stop SIGINT");
  CHECK(on(event::Interrupted{SIGTERM}).empty());
  CHECK(on(event::Interrupted{SIGINT}) == "stop SIGKILL");
  CHECK(status() == 130);
}

TEST_CASE_METHOD(Script, "an interrupt hurries a failed job and keeps its verdict") {
  start();
  exit(1, 42);
  CHECK(on(event::Interrupted{SIGINT}) == "stop SIGKILL");
  CHECK(status() == 42);
}

}  // namespace
}  // namespace roundel::launcher
