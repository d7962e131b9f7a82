"""The image, the manifest and the chart, on a real Kubernetes."""

import contextlib
import json
import re
import signal
import subprocess

import pytest

from harness import ROOT, ROUNDEL
from harness.elastic import WORKER
from kubernetes_node import IMAGE, Kubernetes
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
    with contextlib.closing(Kubernetes(tmp_path_factory.mktemp("kubernetes"))) as node:
        yield node


@pytest.fixture
def release(kubernetes, tmp_path):
    made = Release(kubernetes, "train", tmp_path / "shared")
    yield made
    made.remove()


def workers_in_pods(kubernetes):
    """By host: the process of its worker."""
    found = (process for process in kubernetes.processes() if process.name == WORKER)
    return {
        each.environment["HOROVOD_HOSTNAME"]: each for each in found if "KUBERNETES_PORT" in each.environment
    }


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
    namespace = workers_in_pods(kubernetes)["train-0"].pidfd.readlink("ns/pid")
    for process in kubernetes.processes():
        with contextlib.suppress(OSError):
            if process.pidfd.readlink("ns/pid") == namespace:
                process.kill(signal.SIGSTOP)
    kubernetes.run("kubectl", "delete", "pod", victim, "--force", "--grace-period=0")
    status = release.await_training(3, after=status["generation"] + 1)
    assert re.search(
        r"(agent on train-0|train-0 has been silent).*going on with 2 workers", release.log(launcher)
    )

    release.scale(4)
    status = release.await_training(4, after=status["generation"])
    address = kubernetes.get("pod", launcher)["status"]["podIP"]
    fetch = (
        f"from urllib.request import urlopen; print(urlopen('http://{address}:9400/metrics').read().decode())"
    )
    release.wait(
        lambda: "\nroundel_workers 4" in kubernetes.run("python3", "-c", fetch).stdout, "the metrics"
    )

    workers = workers_in_pods(kubernetes)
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
        assert workers_in_pods(kubernetes) == workers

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
    assert not workers_in_pods(kubernetes)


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


@pytest.mark.parametrize(
    ("values", "complaint"),
    [("command={x}", "set `image`"), ("image=x", "set `command`"), ("image=x,command={x},gpus=8", "gpus")],
)
def test_the_chart_names_a_value_that_is_missing_or_unknown(kubernetes, values, complaint):
    assert complaint in kubernetes.run("helm", "template", "a", CHART, "--set", values, check=False).stderr
