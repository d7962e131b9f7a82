"""`roundel pod` on the test hosts, given the names and variables that Kubernetes and Kubeflow would give it.

tests/clusters/ has the real Kubernetes.
"""

import json
import signal

import pytest

from harness import program
from harness.elastic import WORKER, undisturbed
from harness.gpus import Gpus

INDEXED = {f"job-{index}": {"JOB_COMPLETION_INDEX": str(index), "ROUNDEL_PODS": "3"} for index in range(3)}
HOLD = (
    "sh",
    "-c",
    "trap 'echo got USR1' USR1; trap 'echo got TERM; exit' TERM; echo up; while :; do sleep 0.1; done",
)


@pytest.fixture
def start_pod(roundel, cluster, daemons, tmp_path):
    def start(index, name, env, *words, script=":"):
        named = ["unshare", "--uts", "--mount", "sh", "-ec", f'hostname {name}; {script}; exec "$@"', "-"]
        prefix = [*cluster.on_host(cluster.hosts[index], tmp_path), *named]
        return roundel.start("--key", daemons.key, *words, subcommand="pod", env=env, prefix=prefix)

    return start


def addresses(cluster, names, domain=""):
    """As in a pod's /etc/hosts, the long name comes first."""
    return {
        f"{name}{domain} {name}": cluster.address(host)
        for name, host in zip(names, cluster.hosts, strict=True)
    }


@pytest.fixture
def indexed(start_pod, cluster):
    """Starts all pods of an Indexed Job."""
    with cluster.names(addresses(cluster, INDEXED, ".svc")):
        yield lambda *words: [start_pod(index, *pod, *words) for index, pod in enumerate(INDEXED.items())]


def entrypoint(pod):
    return next(process for process in pod.processes() if process.parent == pod.launcher.pid)


def test_pods_start_in_any_order_and_wait_for_their_names(start_pod, cluster):
    words = ("--service", "svc", "--", program(WORKER), "epochs=1")
    last = start_pod(2, "job-2", INDEXED["job-2"], *words)
    last.wait_for("job-2 waits on port 7117 for the launcher")
    first = start_pod(0, "job-0", INDEXED["job-0"], *words)
    last.wait_for("waiting for the master at job-0.svc:7117 (its name does not resolve)")
    with cluster.names(addresses(cluster, INDEXED, ".svc")):
        first.wait_for("waiting on port 7117 for 1 of the 3 nodes (job-1)\n")
        results = [pod.wait() for pod in (first, start_pod(1, "job-1", INDEXED["job-1"], *words), last)]
    assert [result.status for result in results] == [0, 0, 0]
    assert results[0].lines(0)[-1] == undisturbed(1)


def pytorch_job():
    names = ["job-master-0", "job-worker-0", "job-worker-1"]
    shared = {"MASTER_ADDR": names[0], "WORLD_SIZE": "6", "PET_NNODES": "3", "PET_NPROC_PER_NODE": "2"}
    return (
        {name: {**shared, "RANK": str(rank), "PET_NODE_RANK": str(rank)} for rank, name in enumerate(names)},
        "",
        6,
    )


def train_job():
    shared = {"PET_NNODES": "3", "PET_NPROC_PER_NODE": "auto", "PET_MASTER_ADDR": "job-node-0-0.job"}
    return (
        {f"job-node-0-{index}": {**shared, "JOB_COMPLETION_INDEX": str(index)} for index in range(3)},
        ".job",
        3,
    )


def tf_job():
    tasks = {"job-chief-0": ("chief", 0), "job-worker-0": ("worker", 0), "job-worker-1": ("worker", 1)}
    cluster = {"worker": ["job-worker-0:2222", "job-worker-1:2222"], "chief": ["job-chief-0:2222"]}
    configs = {
        name: {"cluster": cluster, "task": {"type": kind, "index": index}}
        for name, (kind, index) in tasks.items()
    }
    return {name: {"TF_CONFIG": json.dumps(config)} for name, config in configs.items()}, "", 3


@pytest.mark.parametrize("kind", [pytorch_job, train_job, tf_job])
def test_a_kubeflow_job_needs_no_flags(start_pod, cluster, kind):
    pods, domain, size = kind()
    command = ("--", "sh", "-c", f"echo $WORLD_SIZE $OWN; exec {program(WORKER)} epochs=1")
    with cluster.names(addresses(cluster, pods, domain)):
        started = [
            start_pod(at, name, {**env, "OWN": name}, *command) for at, (name, env) in enumerate(pods.items())
        ]
        results = [pod.wait() for pod in started]
    for index, (name, result) in enumerate(zip(pods, results, strict=True)):
        assert result.status == 0, result
        assert result.lines(index * size // 3)[0] == f"{size} {name}"
    assert results[0].lines(0)[-1] == undisturbed(1)


def test_a_manifest_that_is_applied_again_is_a_new_job_that_owns_the_same_folder(indexed):
    def identities():
        show = ("sh", "-c", "echo $ROUNDEL_JOB_ID $ROUNDEL_CHECKPOINT_OWNER")
        pods = indexed("--service", "svc", "--checkpoint-dir", "saved", "--", *show)
        (line,) = {pod.wait().lines(rank)[0] for rank, pod in enumerate(pods)}
        return line.split()

    (job, owner), (next_job, next_owner) = identities(), identities()
    assert job != next_job
    assert owner == next_owner


def test_every_pod_exits_with_the_workers_status(indexed):
    results = [
        pod.wait()
        for pod in indexed("sh", "-c", "[ $RANK != 2 ] || { echo no labels >&2; exit 42; }; sleep 600")
    ]
    assert [result.status for result in results] == [42, 42, 42]
    assert all("rank 2 on job-2 exited with status 42" in result.verdict for result in results)
    assert "  | no labels" in results[0].verdict
    assert [result.lines(2, "stderr") for result in results] == [[], [], ["no labels"]]


def test_every_pod_hears_of_a_command_that_is_missing(indexed):
    for pod in indexed("no-such-command"):
        result = pod.wait()
        assert result.status == 125
        assert "'no-such-command' was not found" in result.verdict


@pytest.mark.parametrize(("index", "status"), [(0, 143), (1, 125)])
def test_signals_are_forwarded(indexed, index, status):
    pods = indexed(*HOLD)
    for pod in pods:
        pod.wait_for("up")
    entrypoint(pods[index]).kill(signal.SIGUSR1)
    pods[index].wait_for("got USR1")
    entrypoint(pods[index]).kill(signal.SIGTERM)
    for each, pod in enumerate(pods):
        result = pod.wait()
        assert result.status == status
        assert result.lines(each) == ["up", *(["got USR1"] if each == index else []), "got TERM"]


def test_the_other_pods_end_when_the_first_is_killed(indexed):
    first, *others = indexed(*HOLD)
    first.wait_for("up")
    entrypoint(first).kill()
    assert [pod.wait().status for pod in others] == [125, 125]
    first.wait(linger=10)


def test_a_pod_gives_up_on_a_launcher_that_never_comes(start_pod):
    result = start_pod(
        1, "job-1", INDEXED["job-1"], "--service", "svc", "--launcher-timeout", 1, "true"
    ).wait()
    assert result.status == 125
    assert "no launcher has come in 1 s" in result.stderr


def test_a_pod_with_gpus_gets_a_worker_for_each_and_warns_of_a_small_dev_shm(start_pod, cluster, tmp_path):
    gpus = Gpus(tmp_path)
    gpus.give("job-0", 2)
    script = "mount -t tmpfs -o size=64m shm /dev/shm; unset CUDA_VISIBLE_DEVICES"
    with cluster.names(addresses(cluster, INDEXED, ".svc")):
        env = {**gpus.env, **INDEXED["job-0"]}
        result = start_pod(0, "job-0", env, "--pods", 1, "sh", "-c", "echo $WORLD_SIZE", script=script).wait()
    assert result.lines(1) == ["2"]
    assert "/dev/shm has only 64 MiB" in result.stderr


def test_pods_that_have_the_same_gpu_are_warned_of_it(start_pod, cluster, tmp_path):
    gpus = Gpus(tmp_path)
    gpus.give("machine", 1)
    with cluster.names(addresses(cluster, INDEXED, ".svc")):
        pods = [
            start_pod(
                index,
                "machine",
                {**gpus.env, **env, "ROUNDEL_POD_NAME": name},
                "--service",
                "svc",
                "true",
                script="unset CUDA_VISIBLE_DEVICES",
            )
            for index, (name, env) in enumerate(INDEXED.items())
        ]
        results = [pod.wait() for pod in pods]
    assert [result.status for result in results] == [0, 0, 0]
    assert "are one machine, and a worker of each would take GPU-" in results[0].stderr


@pytest.mark.parametrize(
    ("name", "env", "flags", "complaint"),
    [
        ("job-0", {}, (), "give the Job `completionMode: Indexed`"),
        ("job-0", INDEXED["job-0"], (), "give the pod's spec `subdomain: NAME`"),
        ("job-0", {"JOB_COMPLETION_INDEX": "0"}, ("--service", "svc"), "give that number with --pods N"),
        (
            "job-2",
            INDEXED["job-2"],
            ("--service", "svc", "--pods", 2),
            "make that number the Job's `completions`",
        ),
        (
            "job-0",
            INDEXED["job-0"],
            ("--service", "svc", "-np", 2),
            "-np asks for 2 workers, but there are 3 pods",
        ),
        ("node", INDEXED["job-1"], ("--service", "svc"), "does not end with its index"),
        ("any", {"ROUNDEL_POD_ROLE": "launcher"}, ("--min-np", 1), "name it with --service"),
        ("any", {"TF_CONFIG": "{}"}, (), "TF_CONFIG is not as a TFJob sets it"),
    ],
)
def test_a_mistake_in_the_manifest_is_named_with_its_fix(start_pod, name, env, flags, complaint):
    result = start_pod(0, name, env, *flags, "--", "true").wait()
    assert result.status == 2
    assert complaint in result.stderr
