#include "launcher/hosts/slurm.h"

#include <catch2/catch.hpp>

#include "launcher/hosts/slurm_gpus.h"

namespace roundel::launcher {
namespace {

using Catch::Contains;

std::string show_hosts(const std::vector<Host>& hosts) {
  std::string text;
  for (const Host& host : hosts)
    text += concat(host.name, ':', host.slots, host.gpu_slots != 0 ? "+gpus " : " ");
  return text;
}

TEST_CASE("Slurm's lists give hosts and slots") {
  CHECK(show_hosts(parse_allocation("a,n[08-10,12]", "2(x3),3,1")) == "a:2 n08:2 n09:2 n10:3 n12:1 ");
  CHECK(show_hosts(parse_allocation("r[1-2]n[1-2]", "")) == "r1n1:1 r1n2:1 r2n1:1 r2n2:1 ");
  CHECK_THROWS_WITH(parse_allocation("n[1-3]", "2(x2)"), Contains("does not fit the 3 nodes"));
  CHECK_THROWS_WITH(parse_allocation("n[1-3", "1(x3)"), Contains("SLURM_JOB_NODELIST"));
  CHECK_THROWS_WITH(parse_allocation("n1", "2(x"), Contains("SLURM_TASKS_PER_NODE"));
}

TEST_CASE("hosts and slots are written as Slurm writes them, in their order") {
  for (const char* list :
       {"a", "n7", "a,n[08-10,12,14-15],b1", "n[9,10-11,3]", "n,n[1-2],n", "r1n[1-2],r2n1"})
    CHECK(format_node_list(parse_allocation(list, "")) == list);
  CHECK(format_task_counts(parse_allocation("n[1-6]", "2,2,2,3,1(x2)")) == "2(x3),3,1(x2)");
}

struct Allocated {
  std::vector<SlurmNode> nodes;
  Notes notes{};

  std::string operator()(std::optional<uint32_t> workers = std::nullopt, bool one_per_gpu = false) {
    return show_hosts(staff_allocation(nodes, workers, one_per_gpu, notes));
  }
};

TEST_CASE("one task a node means whole nodes, and more workers than tasks are spread") {
  Allocated whole{{{"a", 1}, {"b", 1}}};
  Allocated uneven{{{"a", 3}, {"b", 1}}};
  CHECK(whole() == "a:1+gpus b:1+gpus ");
  CHECK(whole(2) == "a:1 b:1 ");
  CHECK(whole(5) == "a:3 b:2 ");
  CHECK(uneven() == "a:3 b:1 ");
  CHECK(uneven(std::nullopt, true) == "a:3+gpus b:1+gpus ");
  CHECK(Allocated{{{"a", 8, false}, {"b", 8, false}}}() == "a:8+gpus b:8+gpus ");
}

TEST_CASE("tasks go where the GPUs are") {
  const auto with_tasks = [](uint32_t first, uint32_t second) {
    return Allocated{{{.name = "a", .tasks = first, .gpus = 4}, {.name = "b", .tasks = second, .gpus = 2}}};
  };
  CHECK(with_tasks(3, 1)() == "a:3 b:1 ");
  CHECK(with_tasks(1, 3)() == "a:2 b:2 ");
  CHECK(with_tasks(1, 5)() == "a:4 b:2 ");
  CHECK(with_tasks(1, 1)() == "a:4+gpus b:2+gpus ");
  CHECK(with_tasks(1, 1)(6) == "a:4 b:2 ");
  Allocated surplus = with_tasks(8, 8);
  CHECK(surplus(16) == "a:8 b:8 ");
  CHECK(surplus(6) == "a:4 b:2 ");
  CHECK(surplus.notes.empty());
  CHECK(surplus() == "a:4 b:2 ");
  CHECK_THAT(surplus.notes.at(0), Contains("more tasks (16) than GPUs (6)"));
}

TEST_CASE("a step asks for the GPUs that the job asked for, in the spellings of Slurm 22 and 24") {
  const auto flags_for = [](const char* request) {
    std::vector<SlurmNode> nodes{{.name = "g1", .tasks = 2, .job_id = "7"}, {.name = "g2", .job_id = "7"}};
    enter_gpus(
        concat("JobId=8 ArrayJobId=7\n     Nodes=g1 CPU_IDs=1 Mem=1 GRES=gpu:1(IDX:7)\n\n"
               "JobId=7 JobName=TresPerJob=gpu:1\n"
               "     Nodes=g1 CPU_IDs=0 Mem=1 GRES=gpu:a100:2(IDX:0,2),gpu:v100:2(IDX:4-5),nic(CNT:1)\n"
               "     Nodes=g2 CPU_IDs=0 Mem=1 GRES=gpu:a100:0(IDX:),gpu:v100:2(IDX:4-5)\n   ",
               request),
        nodes);
    std::string text;
    for (const SlurmNode& node : nodes) {
      text += concat(node.gpus, ':');
      for (const std::string& flag : node.gpu_flags) text += flag + ' ';
    }
    return text;
  };
  CHECK(flags_for("") == "4:--gpus=4 2:--gpus=2 ");
  CHECK(flags_for("TresPerJob=gres:gpu:5") == "3:--gpus=3 2:--gpus=2 ");
  CHECK(flags_for("TresPerTask=cpu=2,gres/gpu:v100=1") == "2:--gpus=v100:2 1:--gpus=v100:1 ");
  CHECK(flags_for("TresPerNode=gres/gpu,gres/nic:1") == "1:--gres=gpu:1,nic:1 1:--gres=gpu:1,nic:1 ");
  CHECK(flags_for("TresPerNode=gres:nic:1") == "4:--gpus=4 --gres=nic:1 2:--gpus=2 --gres=nic:1 ");
  std::vector<SlurmNode> nodes{{.name = "g1", .job_id = "7"}};
  CHECK_THROWS_WITH(enter_gpus("JobId=7\n", nodes), Contains("does not list the node g1"));
}

}  // namespace
}  // namespace roundel::launcher
