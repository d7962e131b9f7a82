#include "agent/net/handshake.h"

#include <catch2/catch.hpp>

namespace roundel::agent {
namespace {

LinkName some_link() { return {{1, 2}, 3, 400, "ring"}; }

AcceptorHandshake accept(std::string_view token, const std::string& hello) {
  return AcceptorHandshake::begin(token, 5, hello).value();
}

TEST_CASE("two agents of one job prove themselves and agree on the link") {
  const DiallerHandshake dialler("token", 5, some_link());
  const AcceptorHandshake acceptor = accept("token", dialler.hello());
  const std::string proof = dialler.answer(acceptor.challenge).value();
  CHECK(acceptor.accepts(proof));
  CHECK(acceptor.link == some_link());

  SECTION("and the proof is good for that connection only") {
    CHECK(!accept("token", dialler.hello()).accepts(proof));
  }
  SECTION("and the challenge is no proof") {
    CHECK(!acceptor.accepts(acceptor.challenge.substr(kChallengeBytes - kProofBytes)));
  }
}

TEST_CASE("another host or another job cannot answer") {
  const DiallerHandshake dialler("token", 5, some_link());
  CHECK(!AcceptorHandshake::begin("token", 6, dialler.hello()));
  CHECK(!dialler.answer(accept("other", dialler.hello()).challenge));
}

TEST_CASE("a change to any byte of the hello is noticed") {
  const DiallerHandshake dialler("token", 5, some_link());
  for (size_t at = 0; at < kHelloBytes; ++at) {
    std::string hello = dialler.hello();
    hello[at] = static_cast<char>(~hello[at]);
    const auto acceptor = AcceptorHandshake::begin("token", 5, hello);
    const bool noticed = !acceptor || !dialler.answer(acceptor->challenge);
    CHECK(noticed);
  }
}

}  // namespace
}  // namespace roundel::agent
