"""How GPUs decide the slots and the workers' cores, against the stand-in for NVML."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import ROUNDEL, program, python, wait_until
from harness.elastic import ElasticJob
from harness.gpus import GPU_IS_LOST, LIBRARIES, NO_DRIVER, NO_PERMISSION, VERSION_MISMATCH, Gpu, Gpus
from harness.needs import AS_ROOT, need_namespaces

SAY_PLACE = ["sh", "-c", "echo $HOROVOD_HOSTNAME $LOCAL_RANK/$LOCAL_WORLD_SIZE $RANK/$WORLD_SIZE"]
SAY_DEVICES = ["sh", "-c", "echo ${CUDA_VISIBLE_DEVICES-unset}"]
SAY_CORES = python("import os; print(*sorted(os.sched_getaffinity(0)), '/', os.environ['OMP_NUM_THREADS'])")
IN_OWN_MOUNTS = ["unshare", *AS_ROOT, "--mount"]


@pytest.fixture
def gpus(tmp_path_factory):
    described = Gpus(tmp_path_factory.mktemp("gpus"))
    yield described
    assert described.breaches() == []


@pytest.fixture
def start(gpus):
    def start_job(launcher, *arguments, env=None, prefix=(), **how):
        variables = [f"{name}={value}" for name, value in {**gpus.env, **(env or {})}.items()]
        return launcher.start(*arguments, prefix=[*prefix, *gpus.show_all, *variables], **how)

    return start_job


@pytest.fixture
def run(start):
    def run_job(launcher, *arguments, status=0, **how):
        result = start(launcher, *arguments, **how).wait()
        assert result.status == status, result
        return result

    return run_job


@pytest.fixture
def uneven(ssh, cluster, gpus):
    """The cluster's launcher. h1 has 3 GPUs, h2 has 2, and h3 has the library without a driver."""
    gpus.give("h1", 3)
    gpus.give("h2", 2)
    with cluster.home_file(".bashrc", "unset CUDA_VISIBLE_DEVICES"):
        yield ssh


def by_rank(result):
    return [result.lines(rank)[0] for rank in range(result.stdout.count("\n"))]


def places(**workers):
    slots = [f"{host} {slot}/{count}" for host, count in workers.items() for slot in range(count)]
    return [f"{slot} {rank}/{len(slots)}" for rank, slot in enumerate(slots)]


def table(text, first_heading):
    block = next(block for block in text.split("\n\n") if block.lstrip().startswith(first_heading + " "))
    return [re.split("  +", line.strip()) for line in block.splitlines()[1:]]


def notices(result):
    return re.findall(r"(?m)^NOTICE: (?!.*built without CUDA)(.*)", result.stdout)


# Slots


def test_a_spare_needs_a_gpu_of_its_own(roundel, gpus, run, start):
    gpus.give(gpus.here, 3)
    result = run(roundel, "-np", "auto", "--spares", 1, *SAY_PLACE)
    assert [result.lines(rank)[0] for rank in range(2)] == places(localhost=2)
    job = start(roundel, "-np", 3, "--spares", 1, "sh", "-c", "until [ -e end ]; do sleep 0.02; done")
    job.wait_for("the spare in slot 3 on localhost has no GPU of its own, since the host has 3")
    (roundel.directory / "end").touch()
    assert job.wait().status == 0


def test_np_auto_starts_a_worker_for_each_gpu_and_each_sees_them_all(roundel, gpus, run):
    gpus.give(gpus.here, 3)
    result = run(roundel, "-np", "auto", *SAY_DEVICES)
    assert (by_rank(result), result.stderr) == (3 * ["unset"], "")
    assert gpus.calls(gpus.here) == ["init", "shutdown"]


def test_horovodrun_takes_np_auto(gpus, tmp_path):
    gpus.give(gpus.here, 2)
    command = [*gpus.show_all, ROUNDEL.with_name("horovodrun"), "-np", "auto", "echo", "trained"]
    output = subprocess.check_output(command, env={**os.environ, **gpus.env}, cwd=tmp_path, timeout=60)
    assert output.count(b"trained") == 2


@pytest.mark.parametrize("lack", ["library", "driver"])
def test_np_auto_without_gpus_starts_one_worker_and_says_so(roundel, gpus, run, lack):
    gpus.give(gpus.here, 2, init=NO_DRIVER)
    command = ["-np", "auto", *SAY_PLACE]
    result = roundel.run(*command) if lack == "library" else run(roundel, *command)
    assert by_rank(result) == places(localhost=1)
    assert "-np auto found no GPU on localhost" in result.stderr


def test_nvml_is_found_through_the_loaders_cache(roundel, gpus, run, tmp_path):
    need_namespaces()
    gpus.give(gpus.here, 2)
    (tmp_path / "conf").write_text(str(LIBRARIES))
    script = (
        "[ ! -d /var/cache/ldconfig ] || mount -t tmpfs own /var/cache/ldconfig; "
        '/sbin/ldconfig -X -f conf -C "$PWD/cache"; mount --bind cache /etc/ld.so.cache; exec "$@"'
    )
    prefix = [*IN_OWN_MOUNTS, "sh", "-ec", script, "sh"]
    result = run(roundel, "-np", "auto", *SAY_PLACE, env={"LD_LIBRARY_PATH": ""}, prefix=prefix)
    assert by_rank(result) == places(localhost=2)


@pytest.mark.parametrize(
    ("devices", "workers"),
    [("3,1", 2), ("0,1,2,7,3", 3), ("GPU-1b,GPU-1d000000-0,GPU-1a", 3), ("", 1), ("-1", 1)],
)
def test_only_visible_gpus_count(roundel, gpus, run, devices, workers):
    gpus.give(gpus.here, 4)
    result = run(roundel, "-H", "localhost", *SAY_DEVICES, env={"CUDA_VISIBLE_DEVICES": devices})
    assert by_rank(result) == workers * [devices]


def test_a_gpu_that_a_cgroup_withholds_has_no_slot(roundel, gpus, run):
    gpus.give(gpus.here, [Gpu(1), Gpu(2, status=NO_PERMISSION), Gpu(3)])
    assert by_rank(run(roundel, "-np", "auto", *SAY_PLACE)) == places(localhost=2)


def test_mig_instances_make_one_slot(roundel, gpus, run):
    gpus.give(gpus.here, [Gpu(1), Gpu(2, instances=["MIG-a", "MIG-b"])])
    result = run(roundel, "-np", "auto", *SAY_PLACE, env={"CUDA_VISIBLE_DEVICES": "MIG-b,MIG-a"})
    assert (by_rank(result), result.stderr) == (places(localhost=1), "")


@pytest.mark.parametrize(
    ("flags", "workers"),
    [
        ("-H h1,h2,h3", {"h1": 3, "h2": 2, "h3": 1}),
        ("-np auto -H h1:2,h2:8,h3:2", {"h1": 2, "h2": 2, "h3": 2}),
        ("-np 4 -H h1,h2,h3", {"h1": 3, "h2": 1}),
        ("-np 3 -H h3:1,h2,h1:4", {"h3": 1, "h2": 2}),
    ],
)
def test_a_job_and_its_dry_run_follow_each_hosts_gpus(uneven, run, flags, workers):
    assert by_rank(run(uneven, *flags.split(), *SAY_PLACE)) == places(**workers)
    rows = run(uneven, "--dry-run", *flags.split()).stdout.splitlines()[2:]
    assert {row.split()[1]: int(row.split()[2]) for row in rows} == workers


def test_a_counted_job_runs_collectives_and_keeps_its_files(uneven, run, tmp_path):
    flags = ["-np", 5, "-H", "h1,h2,h3", "--output-filename", "logs", "--result-file", "result.json"]
    run(uneven, *flags, program("roundel-bench"), "--max-bytes", "1K")
    assert sorted(path.name for path in (tmp_path / "logs").iterdir()) == [f"rank.{n}" for n in range(5)]
    assert json.loads((tmp_path / "result.json").read_text())["workers"] == 5


def test_a_failure_names_the_counted_rank(uneven, run):
    result = run(uneven, "-H", "h1,h2", "sh", "-c", "[ $RANK = 4 ] && exit 7; exec sleep 600", status=7)
    assert "rank 4 on h2 exited with status 7" in result.verdict
    assert "ranks 0-3 were stopped" in result.verdict


def test_the_devices_that_count_are_those_that_the_hosts_workers_get(uneven, cluster, run):
    ours = {"CUDA_VISIBLE_DEVICES": "1"}
    with cluster.home_file(".bashrc", "export CUDA_VISIBLE_DEVICES=2,0; return"):
        assert by_rank(run(uneven, "-H", "h1", *SAY_DEVICES, env=ours)) == ["2,0", "2,0"]
        assert by_rank(run(uneven, "-H", "h1", "-x", "CUDA_VISIBLE_DEVICES", *SAY_DEVICES, env=ours)) == ["1"]


@pytest.mark.parametrize("mode", ["--verbose", "--dry-run"])
def test_too_few_gpus_start_nothing(uneven, run, tmp_path, mode):
    result = run(uneven, mode, "-np", 7, "-H", "h1,h2,h3", "touch", "started", status=2)
    assert re.search(
        "asks for 7 workers, but the hosts have slots for 6.* none was found on h3;", result.stderr
    )
    assert not (tmp_path / "started").exists()


def test_a_dry_run_that_cannot_count_says_why_it_logged_in(uneven, cluster, run):
    stranger = cluster.address("h2")  # The SSH configuration has a key for the names only.
    result = run(uneven, "--dry-run", "-H", f"h1,{stranger}", status=125)
    assert re.search(f"logs in to count GPUs.*cannot log in to {stranger}", result.stderr)
    assert "Permission denied" in result.stderr
    assert run(uneven, "--dry-run", "-H", f"h1,{stranger}:2").stdout.startswith("5 workers")


# A sick driver


@pytest.mark.parametrize(
    ("sickness", "words"),
    [
        ({"gpus": 2, "init": VERSION_MISMATCH}, "failed in nvmlInit_v2: Driver/library version mismatch"),
        ({"gpus": [Gpu(1), Gpu(2, status=GPU_IS_LOST)]}, "failed in nvmlDeviceGetHandleByIndex_v2: GPU is"),
        ({"gpus": 2, "init": "crash"}, "ended its process, which was killed by SIGKILL"),
    ],
)
def test_a_sick_driver_fails_only_a_job_that_must_count(roundel, gpus, run, sickness, words):
    gpus.give(gpus.here, **sickness)
    for mode in ("--verbose", "--dry-run"):
        result = run(roundel, mode, "-np", "auto", "true", status=125)
        assert f"cannot count the GPUs of localhost: NVML {words}" in result.stderr
    run(roundel, "-np", 2, "true")


def test_heartbeats_go_on_while_nvml_hangs(uneven, gpus, run):
    gpus.give("h2", 2, init="hang")
    env = {"ROUNDEL_HOST_TIMEOUT": "2"}
    result = run(uneven, "--start-timeout", 8, "-H", "h1,h2", "true", env=env, status=125)
    assert "cannot count the GPUs of h2: NVML did not answer within 4 s" in result.verdict


def test_an_interrupt_does_not_wait_for_nvml(roundel, gpus, start):
    gpus.give(gpus.here, 2, init="hang")
    job = start(roundel, "--start-timeout", 600, "-np", "auto", "true")
    wait_until(lambda: gpus.calls(gpus.here) == ["hang"], "NVML to hang")
    job.launcher.send_signal(signal.SIGINT)
    assert job.wait().status == 130


# Binding


@pytest.fixture
def cores():
    usable = sorted(os.sched_getaffinity(0))
    if len(usable) < 2:
        pytest.skip("two nodes need two cores")
    return [str(core) for core in usable[:2]]


@pytest.fixture
def two_nodes(gpus, cores):
    """A prefix under which each of two cores is a node. The first GPU by bus is on the second."""
    need_namespaces()
    gpus.give(gpus.here, [Gpu(0xAF), Gpu(0x3B)])
    script = gpus.numa_script(cores, {0x3B: 1, 0xAF: 0})
    return [*IN_OWN_MOUNTS, "sh", "-ec", f'{script}; exec "$@"', "sh", "taskset", "-c", ",".join(cores)]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-np auto", ["{1} / 1", "{0} / 1"]),
        ("-np 1", ["{0} {1} / 2"]),
        ("-np 3", ["{1} / 1", "{0} / 1", "{0} {1} / 1"]),
        ("-np 2 -x CUDA_VISIBLE_DEVICES=1,0 -x OMP_NUM_THREADS=5", ["{0} / 5", "{1} / 5"]),
        ("-np 1 -x CUDA_VISIBLE_DEVICES=", ["{0} {1} / 2"]),
        ("-np 2 --bind-to none", ["{0} {1} / 1", "{0} {1} / 1"]),
    ],
)
def test_workers_run_on_the_node_of_their_gpu(roundel, run, two_nodes, cores, flags, expected):
    result = run(roundel, *flags.split(), *SAY_CORES, prefix=two_nodes)
    assert by_rank(result) == [line.format(*cores) for line in expected]


def test_a_remote_host_binds_by_its_own_nodes(uneven, cluster, gpus, run, cores):
    cluster.run("h2", gpus.numa_script(cores, {0x1A: 1, 0x1B: 0}))
    try:
        result = run(uneven, "--verbose", "-H", "h3,h2", *SAY_CORES)
    finally:
        cluster.run("h2", "umount /sys/bus /sys/devices/system/node")
    unbound, *bound = (line.split(" /")[0].split() for line in by_rank(result))
    assert (len(unbound), bound) == (len(os.sched_getaffinity(0)), [[cores[1]], [cores[0]]])
    assert "rank 1 on h2 is bound to NUMA node 1" in result.stderr


def test_a_binding_never_leaves_the_launchers_affinity(roundel, run, two_nodes, cores):
    result = run(roundel, "-np", 2, *SAY_CORES, prefix=[*two_nodes, "taskset", "-c", cores[0]])
    assert by_rank(result) == 2 * [f"{cores[0]} / 1"]


def test_a_bound_worker_prefers_its_nodes_memory(roundel, run, two_nodes):
    if not Path("/proc/self/numa_maps").exists():
        pytest.skip("this kernel has no NUMA policies")
    say_policy = ["awk", "{ print $2; exit }", "/proc/self/numa_maps"]
    assert by_rank(run(roundel, "-np", 3, *say_policy, prefix=two_nodes))[1:] == ["prefer:0", "default"]


def test_a_bound_worker_is_told_of_its_own_nodes_workers(roundel, run, two_nodes):
    source = "from bare_worker import Connection; print(Connection().ring()['place'][2])"
    env = {"PYTHONPATH": Path(__file__).parent / "workers"}
    assert by_rank(run(roundel, "-np", 2, *python(source), env=env, prefix=two_nodes)) == ["1", "1"]


def test_gpus_that_differ_are_bound_only_in_the_order_of_the_bus(roundel, gpus, run, two_nodes, cores):
    gpus.give(gpus.here, [Gpu(0x3B, "Tesla T4"), Gpu(0xAF)])
    assert by_rank(run(roundel, "-np", 2, *SAY_CORES, prefix=two_nodes)) == 2 * [f"{' '.join(cores)} / 1"]
    by_bus = run(roundel, "-np", 2, *SAY_CORES, env={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, prefix=two_nodes)
    assert by_rank(by_bus) == [f"{cores[1]} / 1", f"{cores[0]} / 1"]


def test_a_job_goes_on_unbound_if_nvml_hangs(roundel, gpus, run, two_nodes, cores):
    gpus.give(gpus.here, 2, init="hang")
    result = run(roundel, "--start-timeout", 3, "-np", 1, *SAY_CORES, prefix=two_nodes)
    assert by_rank(result) == [f"{' '.join(cores)} / 2"]
    assert "not bound to NUMA nodes: NVML did not answer within 1.5 s" in result.stderr


def test_nvml_is_left_alone_if_nothing_depends_on_it(roundel, gpus, run, two_nodes, cores):
    run(roundel, "-np", 2, "--bind-to", "none", "true", prefix=two_nodes)
    gpus.numa_script([",".join(cores)], {0x3B: 0, 0xAF: 0})
    run(roundel, "-np", 2, "true", prefix=two_nodes)
    assert gpus.calls(gpus.here) == []


# Reports


def test_check_build_lists_what_this_machine_has(roundel, gpus, run, two_nodes):
    text = run(roundel, "--check-build", env={"CUDA_VISIBLE_DEVICES": "1"}, prefix=two_nodes).stdout
    assert ("[X] NCCL" in text) == bool(re.search(r"Build: +CUDA \d+\.\d+", text))
    assert re.search(r"Driver: +999.1.2 \(CUDA 99.1\)\n", text)
    assert f"2.28.9 in {gpus.env['ROUNDEL_NCCL_LIBRARY']}\n" in text
    assert table(text, "GPU  ") == [
        ["hidden", "NVIDIA H100", "81920 MiB", "0000:3b:00.0", "1", gpus.uuid(gpus.here, 0x3B)],
        ["0", "NVIDIA H100", "81920 MiB", "0000:af:00.0", "0", gpus.uuid(gpus.here, 0xAF)],
    ]


@pytest.mark.parametrize("library", ["/no/such/libnccl.so", "libc.so.6", "crash"])
def test_a_bad_nccl_does_not_hide_the_gpus(roundel, gpus, run, library):
    gpus.give(gpus.here, 2, nccl="crash")
    env = {} if library == "crash" else {"ROUNDEL_NCCL_LIBRARY": library}
    text = run(roundel, "--check-build", env=env).stdout
    assert re.search(r"NCCL library: +none\n +Visible GPUs: +2\n", text)


def test_the_doctor_shows_each_hosts_gpus(uneven, gpus, run):
    result = run(uneven, "-H", "h1,h2", subcommand="doctor")
    rows = [row[:3] + row[4:] for row in table(result.stdout, "ON")]
    assert rows == [[host, n, n, "999.1.2 (CUDA 99.1)", "2.28.9"] for host, n in (("h1", "3"), ("h2", "2"))]
    assert [row[0] for row in table(result.stdout, "GPU")] == ["h1:0", "h1:1", "h1:2", "h2:0", "h2:1"]
    assert notices(result) == []


def test_the_doctor_notices_what_only_a_gpu_job_would_suffer_from(uneven, gpus, run):
    gpus.give("h2", [Gpu(1), Gpu(2, "Tesla T4")], nccl=22105)
    result = run(uneven, "-H", "h1:4,h2,h3", subcommand="doctor")
    assert [notice.split(", ")[0] for notice in notices(result)] == [
        "h1 gets 4 workers and has 3 GPUs",
        "the GPUs of h2 differ",
        "no GPU is visible on h3",
        "NCCL differs between hosts (2.21.5 on h2",
    ]
    assert table(result.stdout, "ON")[2][4] == "none (Driver Not Loaded)"


def test_the_doctor_notices_a_bad_list_and_a_machine_that_is_listed_twice(roundel, gpus, run):
    gpus.give(gpus.here, 2)
    result = run(
        roundel, "-H", "localhost,127.0.0.2", env={"CUDA_VISIBLE_DEVICES": "0,2"}, subcommand="doctor"
    )
    assert notices(result)[0].startswith("CUDA_VISIBLE_DEVICES leaves 1 GPU on localhost, since '2' names")
    assert notices(result)[-1].startswith("localhost and 127.0.0.2 have the same GPUs")


def test_the_doctor_faults_a_hung_driver_and_checks_the_rest(uneven, gpus, run):
    gpus.give("h2", 2, init="hang")
    text = run(uneven, "--start-timeout", 6, "-H", "h1,h2", subcommand="doctor", status=1).stdout
    assert "FAULT 1: on h2, NVML did not answer within 3 s" in text
    assert [row[:3] for row in table(text, "ON")] == [["h1", "3", "3"], ["h2", "-", "-"]]
    assert "Checked 2 hosts and 2 links: 1 fault" in text


def test_the_doctor_faults_too_few_slots(uneven, run):
    text = run(uneven, "-np", 4, "-H", "h2", subcommand="doctor", status=1).stdout
    assert "FAULT 1: -np asks for 4 workers, but the hosts have slots for 2" in text


@pytest.mark.parametrize(
    ("sick", "words"),
    [(Gpu(2, status=GPU_IS_LOST), "is lost"), (Gpu(2, uncorrectable_errors=1), "has had an uncorrectable")],
)
def test_a_slot_whose_gpu_fails_is_set_aside(roundel, gpus, sick, words):
    old_errors = Gpu(3, uncorrectable_errors=5)
    gpus.give(gpus.here, [Gpu(1), Gpu(2), old_errors])
    job = ElasticJob(roundel, "-H", "localhost:3", "--min-np", 1, env=gpus.env, prefix=gpus.show_all)
    job.await_size(3)
    wait_until(lambda: "shutdown" in gpus.calls(gpus.here), "the first look at the GPUs")
    gpus.give(gpus.here, [Gpu(1), sick, old_errors])
    for worker in job.workers()[1:]:
        worker.kill()
    job.job.wait_for(f"slot 1 on localhost is set aside, since its GPU {gpus.uuid(gpus.here, 2)} {words}")
    wait_until(lambda: [p.environment["LOCAL_RANK"] for p in job.workers()] == ["0", "2"], "slots 0 and 2")
    job.await_size(2)
    assert job.finish().verdict.count("is set aside") == 1
