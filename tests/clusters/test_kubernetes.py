"""The image, the manifest and the chart, on a real Kubernetes of two nodes."""

import concurrent.futures
import contextlib
import json
import os
import re
import signal
import site
import subprocess
import time
from pathlib import Path

import pytest

from harness import ROOT, ROUNDEL
from harness.elastic import WORKER
from kubernetes_cluster import CONTROL, IMAGE, NODES, Kubernetes
from release import CHART, Release

pytestmark = pytest.mark.timeout(600)

# The last line goes to a file too, since Kubernetes may remove the pod that has printed it.
TRAIN = [
    "sh",
    "-c",
    f"echo $HOROVOD_HOSTNAME >> starts; exec ./{WORKER} until=until ask=ask step_us=20000 >> output",
]


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    with contextlib.closing(Kubernetes(tmp_path_factory.mktemp("kubernetes"))) as cluster:
        yield cluster


@pytest.fixture
def release(kubernetes, tmp_path):
    made = Release(kubernetes, "train", tmp_path / "shared")
    yield made
    made.remove()


def test_the_plain_manifest_completes(kubernetes, release, tmp_path):
    subprocess.run([ROUNDEL, "keygen", tmp_path / "key"], check=True, timeout=20)
    kubernetes.run("kubectl", "create", "secret", "generic", "train-key", f"--from-file={tmp_path / 'key'}")
    manifest = (ROOT / "deploy" / "job.yaml").read_text().replace("image: roundel ", f"image: {IMAGE} ")
    try:
        kubernetes.run("kubectl", "apply", "-f", "-", stdin=manifest)
        assert release.await_end() == "Complete", release.describe()
        assert re.search(r"\[0\]<stdout>: +1048576 ", release.logs()[0]), release.describe()
    finally:
        kubernetes.run(
            "kubectl", "delete", "--cascade=foreground", "job/train", "service/train", "secret/train-key"
        )


def test_a_static_job_completes_without_root_or_a_writable_root_and_each_pod_logs_its_own_ranks(release):
    script = f"""
        echo "$(id -u) $(df --output=size /dev/shm | tail -1 | tr -d ' ') $JOB_COMPLETION_INDEX $1"
        ! touch /home/roundel/file 2>/dev/null && exec ./{WORKER} epochs=3 until=until step_us=20000
    """
    release.install(pods=3, workersPerPod=2, command=["sh", "-c", script, "-", '$(HOME) $$ "it\'s"'])
    first = release.wait(lambda: release.running(0), "pod 0")
    release.wait(lambda: "running as rank 0 of 6" in release.log(first), "the first step")
    assert re.search(r"(?m)^5 +train-2 +1 +\d+ +running", release.execute(first, "roundel", "status").stdout)

    # What `kubectl exec` leaves behind becomes the child of the pod's first process.
    release.execute(first, "sh", "-c", "(sleep 0.1 &) ; true")
    zombies = "cat /proc/[0-9]*/stat | grep -c -e ') Z ' -e '(sleep)'"
    release.wait(
        lambda: release.execute(first, "sh", "-c", zombies, check=False).stdout == "0\n", "the reaping"
    )

    (release.folder / "until").touch()
    assert release.await_end() == "Complete", release.describe()
    logs = release.logs()
    for index, log in enumerate(logs):
        assert set(re.findall(r"(?m)^\[(\d)\]<stdout>", log)) == {str(2 * index), str(2 * index + 1)}
        assert f':10001 65536 {index} $(HOME) $$ "it\'s"\n' in log
    release.assert_exact(logs[0])


def test_a_failing_static_job_fails_with_the_workers_status(release):
    script = 'if [ "$RANK" = 1 ]; then echo "no labels" >&2; exit 42; fi; exec sleep 600'
    release.install(pods=2, command=["sh", "-c", script])
    assert release.await_end() == "Failed"
    # Kubernetes removes the pods that it has not yet seen end.
    assert set(release.exit_codes()) == {42}, release.describe()
    assert "rank 1 on train-1 exited with status 42" in "".join(release.logs())


def test_an_elastic_job_survives_all_that_befalls_its_pods_and_then_all_of_them_end(kubernetes, release):
    release.install(
        pods=3, workersPerPod=1, command=TRAIN, elastic={"enabled": True, "minWorkers": 2}, metricsPort=9400
    )
    status = release.await_training(3)
    launcher = release.running()

    kubernetes.run("kubectl", "delete", "pod", release.running(1), "--wait=false")
    status = release.await_training(3, after=status["generation"] + 1)
    assert re.search(
        r"train-1 got SIGTERM and drains; going on with 2 workers.*, 0 steps lost", release.log(launcher)
    )

    # Without the stop, the SIGTERM that comes just before the kill would be enough for a drain.
    victim = release.running(0)
    release.signal_container(release.workers()["train-0"], signal.SIGSTOP)
    kubernetes.run("kubectl", "delete", "pod", victim, "--force", "--grace-period=0")
    status = release.await_training(3, after=status["generation"] + 1)
    assert re.search(
        r"(agent on train-0|train-0 has been silent).*going on with 2 workers", release.log(launcher)
    )

    release.upgrade("pods=4")
    status = release.await_training(4, after=status["generation"])
    address = kubernetes.get("pod", launcher)["status"]["podIP"]
    fetch = (
        f"from urllib.request import urlopen; print(urlopen('http://{address}:9400/metrics').read().decode())"
    )
    release.wait(
        lambda: "\nroundel_workers 4" in kubernetes.run("python3", "-c", fetch).stdout, "the metrics"
    )

    workers = release.workers()
    assert len(workers) == 4
    for kill in (True, False):
        launcher = release.running()
        if kill:
            for process in kubernetes.processes():
                if process.environment.get("ROUNDEL_POD_ROLE") == "launcher":
                    process.kill()
        else:
            kubernetes.run("kubectl", "delete", "pod", launcher, "--wait=false")
        release.wait(
            lambda: "has lost its launcher" in release.log(release.running(2)), "the loss to be noticed"
        )
        (release.folder / "ask").touch()
        release.wait(lambda: not (release.folder / "ask").exists(), "a step")
        release.wait(lambda old=launcher: release.running() not in (None, old), "another launcher")
        later = release.await_training(4)
        # A launcher that takes over a second to find the pods says so first.
        assert "took over the job, with 4 of its 4 workers" in str(later["events"])
        assert later["generation"] == status["generation"]
        assert later["commit"] > status["commit"]
        assert release.workers() == workers

    assert (
        release.execute(release.running(), "roundel", "drain", "train-2").stdout
        == "train-2 has left the job\n"
    )
    release.await_training(3, after=status["generation"])

    starts = (release.folder / "starts").read_text()
    (release.folder / "until").touch()
    assert release.await_end() == "Complete", release.describe()
    assert release.await_end("train-launcher") == "Complete", release.describe()
    release.assert_exact(re.sub("(?m)^", "<stdout>:", (release.folder / "output").read_text()))
    assert all(pod["status"]["phase"] in ("Succeeded", "Failed") for pod in release.pods())
    assert (release.folder / "starts").read_text() == starts
    assert len(starts.split()) == 6
    assert not release.workers()


def test_a_failing_elastic_job_fails_with_the_workers_status_and_is_not_run_again(release):
    command = ["sh", "-c", "echo start >> starts; exit 42"]
    elastic = {"enabled": True, "launcherHasVolumes": True}
    release.install(pods=1, command=command, elastic=elastic, options=["--result-file", "result.json"])
    assert release.await_end("train-launcher") == "Failed"
    assert release.await_end() == "Failed"
    assert release.exit_codes() == release.exit_codes("train-launcher") == [42]
    assert (release.folder / "starts").read_text() == "start\n"
    assert json.loads((release.folder / "result.json").read_text())["status"] == 42


def test_the_chart_asks_for_gpus_and_takes_a_secret_of_ones_own(kubernetes):
    values = "image=x,command={train,3000000},gpusPerPod=8,resources.limits.cpu=4"
    values += ",keySecret=mine,gracePeriodSeconds=90"
    manifest = kubernetes.run("helm", "template", "big", CHART, "--set", values).stdout
    checked = kubernetes.run("kubectl", "apply", "--dry-run=server", "-o", "json", "-f", "-", stdin=manifest)
    service, job = json.loads(checked.stdout)["items"]
    pod = job["spec"]["template"]["spec"]
    assert service["spec"]["clusterIP"] == "None"
    assert pod["containers"][0]["resources"]["limits"] == {"cpu": "4", "nvidia.com/gpu": "8"}
    assert pod["containers"][0]["command"][-3:] == ["--", "train", "3000000"]
    assert pod["volumes"][0]["secret"]["secretName"] == "mine"
    assert pod["terminationGracePeriodSeconds"] == 90


def test_the_values_of_the_first_release_give_the_same_pods(kubernetes):
    values = Path(__file__).with_name("kubernetes") / "first_release_values.yaml"
    manifest = kubernetes.run("helm", "template", "old", CHART, "--values", values).stdout
    checked = kubernetes.run("kubectl", "apply", "--dry-run=server", "-o", "json", "-f", "-", stdin=manifest)
    jobs = {
        each["metadata"]["name"]: each
        for each in json.loads(checked.stdout)["items"]
        if each["kind"] == "Job"
    }
    # Whoever may edit a namespace can make these.
    assert {each["kind"] for each in json.loads(checked.stdout)["items"]} == {"Service", "Job"}
    workers, launcher = (jobs[name]["spec"]["template"]["spec"] for name in ("old", "old-launcher"))
    line = "roundel pod --service old --grace-period 85 --min-np 16 --slots-per-host 4"
    line += " --metrics-port 0.0.0.0:9400 --checkpoint-dir /data/run7 -- python train.py --steps 3000000"
    for pod in (workers, launcher):
        assert pod["containers"][0]["command"] == line.split()
        assert pod["imagePullSecrets"] == [{"name": "registry"}]
        assert pod["volumes"][-1]["name"] == "data"
        assert (pod["securityContext"]["runAsUser"], pod["automountServiceAccountToken"]) == (10001, False)
    assert workers["containers"][0]["env"][-1] == {"name": "NCCL_DEBUG", "value": "INFO"}
    assert workers["containers"][0]["resources"]["limits"] == {"amd.com/gpu": "8", "memory": "900Gi"}
    assert (workers["nodeSelector"], workers["tolerations"][-1]["key"]) == ({"pool": "gpus"}, "gpus")
    assert "podAntiAffinity" in workers["affinity"]
    assert not {"nodeSelector", "affinity"} & set(launcher)
    assert launcher["containers"][0]["resources"] == {"requests": {"cpu": "1", "memory": "128Mi"}}
    assert jobs["old"]["spec"]["backoffLimit"] == 3


def test_a_field_that_kubernetes_does_not_know_is_refused(kubernetes, release):
    values = "image=x,command={x},extraPodSpec.hostIpc=true"
    done = kubernetes.run("helm", "install", release.name, CHART, "--set", values, check=False)
    assert done.returncode != 0
    assert "hostIpc" in done.stderr


SITE = """
{apiVersion: v1, kind: ServiceAccount, metadata: {name: trainer}}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: runc}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 1000}
"""


def test_the_pytorch_example_trains_on_the_nodes_own_network_with_all_that_a_site_asks_for(
    kubernetes, release
):
    kubernetes.run("kubectl", "apply", "-f", "-", stdin=SITE)
    for node in NODES:
        kubernetes.offer(node, "rdma/hca", 8)
    # In place of gigabytes in the image. Python reads no .pth file there, so Roundel is the image's wheel.
    packages = site.getsitepackages()[0]
    examples = ROOT / "examples" / "python"
    data = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
    variables = {"PYTHONPATH": packages, "FASHION_MNIST": data, "OMP_NUM_THREADS": "1"}
    script = """
        touch ~/file && python -c 'import roundel; print(roundel.__file__)' &&
        echo "$(hostname) $0" && exec "$@"
    """
    release.install(
        lent=[packages, examples, data],
        command=[
            "sh",
            "-c",
            script,
            0.001,
            "python",
            f"{examples}/train_torch.py",
            "--epochs",
            1,
            "--batch-size",
            256,
        ],
        env=[{"name": name, "value": value} for name, value in variables.items()],
        pods=3,
        hostNetwork=True,
        port=7200,
        writableHome=True,
        resources={"limits": {"rdma/hca": 1}},
        serviceAccountName="trainer",
        runtimeClassName="nvidia",
        priorityClassName="high",
        podAnnotations={"sidecar.istio.io/inject": False},
        options=["--host-timeout", 60],
        # A sidecar's status must not count as the pod's.
        extraPodSpec={
            "initContainers": [
                {
                    "name": "sidecar",
                    "image": IMAGE,
                    "imagePullPolicy": "Never",
                    "restartPolicy": "Always",
                    "command": ["sh", "-c", "trap 'exit 3' TERM; sleep inf & wait"],
                }
            ]
        },
        elastic={
            "enabled": True,
            "minWorkers": 2,
            "launcher": {"nodeSelector": {"kubernetes.io/hostname": NODES[1]}},
        },
    )

    def placed():
        pods = release.pods()
        running = [pod for pod in pods if pod["status"]["phase"] == "Running"]
        return len(running) == 2 and "didn't have free ports" in str(pods) and running

    running = release.wait(placed, "one pod on each node, and the third to wait for a free port")
    # Kubernetes may remove a pod as soon as the other has ended.
    with concurrent.futures.ThreadPoolExecutor() as pool:
        logs = list(pool.map(release.follow, [pod["metadata"]["name"] for pod in running]))
    assert release.await_end() == release.await_end("train-launcher") == "Complete", release.describe()
    for pod, log in zip(running, logs, strict=True):
        assert f"<stdout>:{pod['spec']['nodeName']} 0.001\n" in log
        assert "<stdout>:/opt/venv/lib/python3.11/site-packages/roundel/__init__.py\n" in log
    assert "epoch 1 is done, on 2 workers" in "".join(logs)
    (accuracy,) = re.findall(r"test accuracy: (\S+)", "".join(logs))
    assert float(accuracy) > 0.78
    (launcher,) = release.pods("train-launcher")
    assert (launcher["spec"]["nodeName"], launcher["spec"]["priority"]) == (NODES[1], 1000)


MEMORY = {"limits": {"memory": "400Mi"}}


def test_a_job_whose_worker_always_runs_out_of_memory_fails_and_says_why(release):
    command = ["python", "-c", "b'x' * 800_000_000"]
    release.install(pods=1, command=command, resources=MEMORY, elastic={"enabled": True})
    assert release.await_end() == release.await_end("train-launcher") == "Failed"
    for (ending,) in (release.endings(), release.endings("train-launcher")):
        assert "out of memory (the cgroup's limit is 400 MiB)" in ending["message"]


def test_a_job_whose_whole_container_is_always_killed_for_memory_fails_and_says_why(release):
    """With cgroup v2 the kernel kills a whole container. Here it kills one process, and we the rest."""
    hog = """if 1:
        import os, time
        held = b'x' * 366 * 2**20
        while not os.path.exists('grow'): time.sleep(0.05)
        os.remove('grow')
        held += held
    """
    command = ["sh", "-c", 'python -c "$0"; exec sleep inf', hog]
    release.install(pods=1, command=command, resources=MEMORY, elastic={"enabled": True, "backoffLimit": 1})
    for strike in (1, 2):
        release.wait(
            lambda count=strike: (
                "".join(release.logs("train-launcher")).count("train-0 is running out of memory") == count
            ),
            "the launcher's warning",
        )
        (release.folder / "grow").touch()
        (survivor,) = release.wait(
            lambda: [each for each in release.processes() if each.name == "sleep"], "the kill"
        )
        release.signal_container(survivor, signal.SIGKILL)
    assert release.await_end() == "Failed"
    assert [(ending["exitCode"], ending["reason"]) for ending in release.endings()] == 2 * [
        (137, "OOMKilled")
    ]
    hint = "If `kubectl get pods` shows OOMKilled, raise the pods' memory limit"
    release.wait(lambda: "".join(release.logs("train-launcher")).count(hint) == 2, "each launcher's hint")


def test_pods_that_are_evicted_or_preempted_do_not_count_even_if_they_must_be_killed(kubernetes, release):
    kubernetes.run("kubectl", "apply", "-f", "-", stdin=SITE)
    kubernetes.offer(NODES[0], "example.com/gpu", 1)
    elastic = {"enabled": True, "backoffLimit": 0}
    release.install(
        pods=1,
        command=TRAIN,
        gpusPerPod=1,
        gpuResource="example.com/gpu",
        gracePeriodSeconds=1,
        elastic=elastic,
    )
    rival = {
        "priorityClassName": "high",
        "containers": [
            {
                "name": "rival",
                "image": IMAGE,
                "imagePullPolicy": "Never",
                "resources": {"limits": {"example.com/gpu": 1}},
            }
        ],
    }

    def evict(pod):
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})
        path = f"/api/v1/namespaces/default/pods/{pod}/eviction"
        kubernetes.run("kubectl", "create", "--raw", path, "-f", "-", stdin=eviction)

    def preempt(_):
        kubernetes.run(
            "kubectl",
            "run",
            "rival",
            "--image=x",
            "--restart=Never",
            "--overrides",
            json.dumps({"spec": rival}),
        )

    for disrupt in (evict, preempt):
        worker = release.wait(release.workers, "a worker")["train-0"]
        pod = release.wait(lambda: release.running(0), "its pod")
        release.signal_container(worker, signal.SIGSTOP)
        disrupt(pod)
        release.wait(lambda old=pod: release.running(0) not in (None, old), "the pod's replacement")
    kubernetes.run("kubectl", "delete", "pod", "rival")
    assert not kubernetes.get("job", "train")["status"].get("failed")


def test_a_deleted_pod_that_cannot_drain_in_time_does_not_count(kubernetes, release):
    elastic = {"enabled": True, "backoffLimit": 0}
    release.install(pods=1, command=TRAIN, gracePeriodSeconds=4, elastic=elastic)
    release.await_training(1)
    # It alone holds the state, so it stays for as long as it can.
    kubernetes.run("kubectl", "delete", "pod", release.running(0))
    status = kubernetes.get("job", "train")["status"]
    assert not any(map(status.get, ("failed", "uncountedTerminatedPods", "conditions"))), status


def test_a_lost_node_is_replaced_with_its_launcher_and_trains_no_more_when_it_is_back(kubernetes, release):
    kept, lost = NODES
    with kubernetes.cordoned(kept):
        elastic = {"enabled": True, "lostNodeSeconds": 0, "backoffLimit": 0}
        release.install(pods=1, command=TRAIN, gracePeriodSeconds=2, elastic=elastic)
        status = release.await_training(1)
        release.upgrade("elastic.replaceLostPods=true")
        release.wait(lambda: "watching" in "".join(release.logs("train-pod-gc")), "pod-gc")
    stranded = release.processes()
    with kubernetes.cordoned(lost):
        release.upgrade("pods=3")
        status = release.await_training(3, after=status["generation"])
    launcher, before = release.running(), release.workers()

    with kubernetes.cut_off(lost):
        # One worker would be enough for it to go on.
        old = {each.pid for each in stranded if each.environment.get("ROUNDEL_POD_ROLE") == "launcher"}
        assert old
        release.wait(
            lambda: not old & {each.pid for each in release.processes()}, "the launcher to step aside"
        )
        release.wait(lambda: release.running() not in (None, launcher), "another launcher", timeout=180)
        later = release.await_training(3, after=status["generation"])
        assert "took over the job, with 2 of its 3 workers" in str(later["events"])
        assert later["commit"] > status["commit"]
        assert {pod["spec"]["nodeName"] for pod in release.pods()} == {kept}
        removed = release.log(release.running(job="pod-gc"))
        assert f"removed the pod {launcher}," in removed
        assert "removed the pod train-0-" in removed
        assert sum(each.name == WORKER for each in release.processes()) == 4

    release.wait(lambda: before["train-0"] not in release.processes(), "the kubelet to end the old pod")
    assert release.status()["generation"] == later["generation"]
    assert all(release.workers()[host] == before[host] for host in ("train-1", "train-2"))
    (release.folder / "until").touch()
    for job in ("train", "train-launcher", "train-pod-gc"):
        assert release.await_end(job) == "Complete", release.describe()
    output = (release.folder / "output").read_text()
    release.assert_exact(re.sub("(?m)^", "<stdout>:", output))
    assert " of 1\n" not in output.partition(" of 3")[2], output


@pytest.mark.long
def test_a_job_that_its_queue_suspends_resumes_from_its_checkpoint(kubernetes, release):
    options = ["--checkpoint-dir", "saved", "--elastic-timeout", 20]
    elastic = {"enabled": True, "minWorkers": 2, "backoffLimit": 0}
    release.install(command=TRAIN, queue="team", options=options, gracePeriodSeconds=10, elastic=elastic)
    commit = release.await_training(2)["commit"]
    kubernetes.run("kubectl", "patch", "job", "train", "--patch", '{"spec": {"suspend": true}}')
    release.wait(lambda: not release.pods(), "the pods to go")
    kubernetes.run("kubectl", "patch", "job", "train", "--patch", '{"spec": {"suspend": false}}')
    release.await_training(2)
    (resumed,) = re.findall(r"resumed from the checkpoint of commit (\d+)", release.log(release.running()))
    assert int(resumed) >= commit
    (release.folder / "until").touch()
    assert release.await_end() == "Complete", release.describe()


@pytest.mark.long
def test_a_static_job_that_loses_a_node_fails(kubernetes, release):
    release.install(pods=2, command=TRAIN, hostNetwork=True, options=["--host-timeout", 5])
    release.wait(lambda: len(release.workers()) == 2, "the workers")
    (second,) = (pod for pod in release.pods() if pod["spec"]["hostname"] == "train-1")
    first, node = release.running(0), second["spec"]["nodeName"]

    def conditions():
        return [each["type"] for each in kubernetes.get("job", "train")["status"].get("conditions", [])]

    with kubernetes.cut_off(node):
        assert release.wait(conditions, "the Job to fail") == ["FailureTarget"]
        assert "train-1 has been silent for 5 s" in release.log(first)
    assert release.await_end() == "Failed"


@pytest.mark.long
def test_without_pod_gc_a_lost_nodes_pod_is_replaced_once_the_node_is_out_of_service(kubernetes, release):
    elastic = {"enabled": True, "lostNodeSeconds": 0}
    with kubernetes.cordoned(NODES[0]):
        release.install(pods=1, command=TRAIN, gracePeriodSeconds=1, elastic=elastic)
        release.await_training(1)
    taint = "node.kubernetes.io/out-of-service=lost:NoExecute"
    with kubernetes.cut_off(NODES[1]):
        release.wait(lambda: not release.running(), "the launcher's eviction")
        kubernetes.run("kubectl", "taint", "node", NODES[1], taint)
        try:
            release.await_training(1)
        finally:
            kubernetes.run("kubectl", "taint", "node", NODES[1], f"{taint}-")


@pytest.mark.parametrize(("is_elastic", "own_key"), [(False, False), (True, True)])
def test_a_release_is_installed_again_while_its_old_pods_linger(
    kubernetes, release, tmp_path, is_elastic, own_key
):
    values = {
        "pods": 2,
        "command": TRAIN,
        "elastic": {"enabled": is_elastic, "minWorkers": 2, "replaceLostPods": True},
    }
    if own_key:
        subprocess.run([ROUNDEL, "keygen", tmp_path / "key"], check=True, timeout=20)
        kubernetes.run("kubectl", "create", "secret", "generic", "own", f"--from-file={tmp_path / 'key'}")
        values["keySecret"] = "own"
    # The hook holds the signal back, so the old pods go on listening under their names.
    hook = {"lifecycle": {"preStop": {"sleep": {"seconds": 300}}}}
    release.install(**values, gracePeriodSeconds=300, extraContainerSpec=hook)
    old = release.wait(lambda: len(release.workers()) == 2 and release.workers(), "the first workers")
    kubernetes.run("helm", "uninstall", release.name)

    values["command"] = ["sh", "-c", f"exec ./{WORKER} epochs=2 >> again"]
    release.install(**values)
    assert release.await_end() == "Complete", release.describe()
    release.assert_exact(re.sub("(?m)^", "<stdout>:", (release.folder / "again").read_text()))
    assert release.workers() == old
    for worker in old.values():
        release.signal_container(worker, signal.SIGKILL)


def queries_a_second(kubernetes):
    """Also checks that none has left the cluster's domain."""
    began, before = time.monotonic(), len(kubernetes.dns_queries())
    time.sleep(3)
    names = kubernetes.dns_queries()[before:]
    assert all(name.endswith(".train.default.svc.cluster.local.") for name in names), set(names)
    rate = len(names) / (time.monotonic() - began)
    print(f"{rate:.1f} queries a second")
    return rate


def test_pending_pods_of_a_static_job_cost_dns_next_to_nothing(kubernetes, release):
    release.install(pods=128, command=["true"], extraPodSpec={"schedulingGates": [{"name": "test/gate"}]})

    def admit(index):
        pods = release.wait(
            lambda: [each for each in release.pods() if each["spec"]["hostname"] == f"train-{index}"], "it"
        )
        name = pods[0]["metadata"]["name"]
        kubernetes.run("kubectl", "patch", "pod", name, "--patch", '{"spec": {"schedulingGates": null}}')
        return name

    second = admit(1)
    release.wait(
        lambda: "(its name does not resolve)" in release.log(second), "the failed lookup to be logged"
    )
    assert 0 < queries_a_second(kubernetes) < 5
    admit(0)
    release.wait(lambda: "registered with the master" in release.log(second), "the pods to meet")
    assert queries_a_second(kubernetes) == 0


def test_a_queued_launcher_waits_quietly_and_says_when_dns_cannot_list_all_pods(kubernetes, release):
    # As Kueue would hold the workers' Job back.
    release.install(
        pods=128,
        command=["true"],
        queue="team",
        extraJobSpec={"suspend": True},
        options=["--elastic-timeout", 1],
        elastic={"enabled": True},
    )
    launcher = release.wait(release.running, "the launcher")
    release.wait(
        lambda: "DNS has no _roundel._tcp.train.default" in release.log(launcher), "the failed lookup"
    )
    assert 0 < queries_a_second(kubernetes) < 3
    with kubernetes.without_dns():
        release.wait(lambda: "DNS does not answer" in release.log(launcher), "the outage to be logged")
    assert release.running() == launcher

    endpoints = [{"addresses": [CONTROL], "hostname": f"{'long-' * 11}{index}"} for index in range(700)]
    many = {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "many", "labels": {"kubernetes.io/service-name": "train"}},
        "addressType": "IPv4",
        "ports": [{"name": "roundel", "port": 7117}],
        "endpoints": endpoints,
    }
    kubernetes.run("kubectl", "create", "-f", "-", stdin=json.dumps(many))
    try:
        release.wait(
            lambda: "more pods than fit in an answer" in release.log(launcher), "the limit to be logged"
        )
    finally:
        kubernetes.run("kubectl", "delete", "endpointslice", "many")
