#include "agent/host/cgroup.h"

#include "tests/agent/files.h"

namespace roundel::agent {
namespace {

/// Stands in for /proc/self and the mounted hierarchies.
struct Groups : Files {
  [[nodiscard]] std::vector<double> quotas() const {
    std::vector<double> cores;
    for (const Cgroups::Quota& quota : Cgroups(root).cpu_quotas()) cores.push_back(quota.cores);
    return cores;
  }
};

TEST_CASE_METHOD(Groups, "version 2: the limits of every ancestor count") {
  put("cgroup", "0::/pod/job/step\n");
  put("mountinfo", "30 20 0:26 / " + root + "/the\\040groups rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
  put("the groups/pod/cpu.max", "250000 100000\n");
  put("the groups/pod/memory.max", "1048576\n");
  put("the groups/pod/job/cpu.max", "max 100000\n");
  put("the groups/pod/job/memory.max", "max\n");
  put("the groups/pod/job/memory.events", "low 0\nhigh 0\nmax 9\noom 4\noom_kill 3\noom_group_kill 0\n");
  put("the groups/pod/job/step/cpu.max", "400000 50000\n");
  put("the groups/pod/job/memory.stat", "anon 600\nfile 9000\nanon_thp 300\nshmem 70\nshmem_thp 5\n");
  CHECK(Cgroups(root).memory_held() == 670);
  CHECK(quotas() == std::vector{8.0, 2.5});
  CHECK(Cgroups(root).memory_limit() == 1048576U);
  CHECK(Cgroups(root).memory_kills() == 3);
}

TEST_CASE_METHOD(Groups, "version 1: a container sees its own group as the root") {
  put("cgroup", "5:cpuset:/\n4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/\n");
  put("mountinfo", "1 0 0:1 / " + root + "/set rw - cgroup cgroup rw,cpuset\n" +  //
                       "2 0 0:2 /docker/a " + root + "/cpu rw - cgroup cgroup rw,cpu,cpuacct\n" +
                       "3 0 0:3 /docker/a " + root + "/memory rw - cgroup cgroup rw,memory\n");
  put("cpu/cpu.cfs_quota_us", "150000\n");
  put("cpu/cpu.cfs_period_us", "100000\n");
  put("memory/memory.limit_in_bytes", "9223372036854771712\n");
  put("memory/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 7\n");
  put("memory/memory.stat",
      "cache 9000\nrss 1\nshmem 2\ntotal_rss 600\ntotal_rss_huge 300\ntotal_shmem 70\n");
  CHECK(Cgroups(root).memory_held() == 670);
  CHECK(quotas() == std::vector{1.5});
  CHECK_FALSE(Cgroups(root).memory_limit());
  CHECK(Cgroups(root).memory_kills() == 7);
}

TEST_CASE_METHOD(Groups, "with no cgroup mounted there is no limit and no evidence") {
  put("cgroup", "0::/job\n");
  CHECK(quotas().empty());
  CHECK_FALSE(Cgroups(root).memory_limit());
  CHECK(Cgroups(root).memory_kills() == 0);
}

}  // namespace
}  // namespace roundel::agent
