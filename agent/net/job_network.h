#pragma once

#include "agent/net/addresses.h"

// Which of this host's addresses and ports a job may use.
#include "proto/agent.pb.h"

namespace roundel::agent {

[[nodiscard]] Network network_of(const wire::Setup& setup);
[[nodiscard]] PortRange ports_of(const wire::Setup& setup);

/// Fills in the addresses and interfaces. Throws Failure if the host has none of those that the job wants.
void describe_network(const wire::Setup& setup, wire::Prepared& prepared);

/// Holds the workers' MASTER_PORT: the user's choice, or else a free one. Throws Failure.
[[nodiscard]] Fd bind_master_port(const wire::Setup& setup);

}  // namespace roundel::agent
