#include "launcher/doctor/gpu_description.h"

#include <catch2/catch.hpp>

namespace roundel::launcher {
namespace {

using Catch::Contains;

/// A host on which GPU jobs work.
struct Healthy {
  Healthy() {
    inventory.set_build_cuda("13.0.88");
    inventory.set_driver("580.65.06");
    inventory.set_driver_cuda(13000);
    inventory.add_gpus()->set_name("H100");
    inventory.add_visible(0);
    inventory.mutable_nccl()->set_version(21400);
    REQUIRE(notices().empty());
  }

  [[nodiscard]] std::string notices() const {
    std::string text;
    for (const std::string& notice : gpu_notices("a", inventory)) text += notice + '\n';
    return text;
  }

  wire::Inventory inventory;
};

TEST_CASE_METHOD(Healthy, "the driver must support the build's major version of CUDA") {
  inventory.set_driver_cuda(12080);
  CHECK(describe_driver(inventory) == "580.65.06 (CUDA 12.8)");
  CHECK_THAT(notices(), Contains("supports CUDA 12.8, and this build needs CUDA 13;"));
  inventory.set_build_cuda("12.9.41");
  CHECK(notices().empty());
}

TEST_CASE_METHOD(Healthy, "an NCCL that is old or missing earns a notice") {
  inventory.mutable_nccl()->set_version(21304);
  CHECK_THAT(notices(), Contains("a has NCCL 2.13.4") && Contains("2.14 or later"));
  inventory.mutable_nccl()->set_version(2708);
  CHECK_THAT(notices(), Contains("a has NCCL 2.7.8"));
  inventory.mutable_nccl()->set_version(0);
  inventory.mutable_nccl()->set_error("no such file");
  CHECK_THAT(notices(), Contains("NCCL cannot be loaded on a: no such file; unless your framework"));
}

TEST_CASE_METHOD(Healthy, "a build without CUDA earns a notice only where there is a GPU to use") {
  inventory.clear_build_cuda();
  inventory.clear_nccl();
  CHECK_THAT(notices(), Contains("built without CUDA") && !Contains("NCCL"));
  inventory.clear_visible();
  CHECK(notices().empty());
}

}  // namespace
}  // namespace roundel::launcher
