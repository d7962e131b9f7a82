"""What the chart makes of its values. tests/clusters/test_kubernetes.py installs it."""

import json
import subprocess

import pytest
import yaml

from kubernetes_cluster import TOOLS
from release import CHART


def helm_template(folder, **values):
    return subprocess.run(
        [TOOLS / "helm", "template", "train", CHART, "--values", "-"],
        input=json.dumps({"image": "x", "command": ["x"], **values}),
        env={"HOME": str(folder)},
        capture_output=True,
        text=True,
        timeout=60,
    )


def jobs(folder, **values):
    done = helm_template(folder, **values)
    assert done.returncode == 0, done.stderr
    made = filter(None, yaml.safe_load_all(done.stdout))
    return {each["metadata"]["name"]: each for each in made if each["kind"] == "Job"}


def pod_of(job):
    return job["spec"]["template"]["spec"]


SHARED = {"serviceAccountName": "trainer", "priorityClassName": "high"}
PLACEMENT = {
    "runtimeClassName": "nvidia",
    "schedulerName": "volcano",
    "nodeSelector": {"pool": "gpus"},
    "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
    "hostNetwork": True,
}
SITE = {
    **SHARED,
    **PLACEMENT,
    "queue": "team",
    "labels": {"cost-center": 4200000},
    "annotations": {"owner": "me"},
    "podLabels": {"team": "vision"},
    "podAnnotations": {"sidecar.istio.io/inject": False},
    "tolerations": [{"key": "gpus", "operator": "Exists"}],
    "envFrom": [{"secretRef": {"name": "tokens"}}],
    "extraJobSpec": {"ttlSecondsAfterFinished": 0},
    "extraPodSpec": {"hostIPC": True, "automountServiceAccountToken": True},
    "extraContainerSpec": {"tty": True, "ports": [{"containerPort": 6006}]},
}


def assert_has_sites_metadata(job):
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team"
    assert job["metadata"]["labels"]["cost-center"] == "4200000"
    assert job["metadata"]["annotations"] == {"owner": "me"}
    assert job["spec"]["template"]["metadata"]["labels"]["team"] == "vision"
    assert job["spec"]["template"]["metadata"]["annotations"] == {"sidecar.istio.io/inject": "false"}


@pytest.mark.parametrize(
    ("name", "values"),
    [("train", SITE), ("train-launcher", {"elastic": {"enabled": True, "launcher": SITE}})],
)
def test_a_sites_values_reach_the_job_the_pod_and_the_container(tmp_path, name, values):
    job = jobs(tmp_path, **values)[name]
    assert_has_sites_metadata(job)
    pod = pod_of(job)
    assert job["spec"]["ttlSecondsAfterFinished"] == 0
    for field, value in {**SHARED, **PLACEMENT, **SITE["extraPodSpec"]}.items():
        assert pod[field] == value
    assert (pod["tolerations"][-1], pod["dnsPolicy"]) == (SITE["tolerations"][0], "ClusterFirstWithHostNet")
    (container,) = pod["containers"]
    assert (container["tty"], container["envFrom"]) == (True, SITE["envFrom"])
    assert [port["containerPort"] for port in container["ports"]] == [7117, 6006][name != "train" :]


def test_the_launcher_takes_the_workers_metadata_and_identity_but_not_their_hardware(tmp_path):
    made = jobs(tmp_path, **SITE, elastic={"enabled": True, "replaceLostPods": True})
    for name in ("train-launcher", "train-pod-gc"):
        assert_has_sites_metadata(made[name])
        assert not {*PLACEMENT, "hostIPC"} & set(pod_of(made[name]))
    assert SHARED.items() <= pod_of(made["train-launcher"]).items()
    assert pod_of(made["train-pod-gc"])["serviceAccountName"] == "train-pod-gc"

    elastic = {"enabled": True, "launcher": {"podAnnotations": {}, "queue": ""}}
    made = jobs(tmp_path, **SITE, elastic=elastic)
    assert set(made) == {"train", "train-launcher"}
    assert "annotations" not in made["train-launcher"]["spec"]["template"]["metadata"]
    assert "kueue.x-k8s.io/queue-name" not in made["train-launcher"]["metadata"]["labels"]


def test_a_toleration_of_everything_does_not_keep_pods_on_a_lost_node(tmp_path):
    own = [{"operator": "Exists"}, {"key": "node.kubernetes.io/not-ready", "operator": "Exists"}]
    first, *rest = pod_of(jobs(tmp_path, tolerations=own, elastic={"enabled": True})["train"])["tolerations"]
    assert (first["key"], first["tolerationSeconds"], rest) == ("node.kubernetes.io/unreachable", 60, own)


def test_every_word_of_the_command_stays_text(tmp_path):
    words = [
        "no",
        "010",
        "1e3",
        "null",
        "<no value>",
        "a\x85b",
        "",
        "a: b #c",
        "two\n  lines\n",
        "a  " * 50,
        0.001,
        1e-8,
        -3,
        3_000_000,
    ]
    command = pod_of(jobs(tmp_path, command=words)["train"])["containers"][0]["command"]
    assert command[-len(words) :] == [*words[:-4], "0.001", "1e-8", "-3", "3000000"]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"image": ""}, "set `image`"),
        ({"command": []}, "set `command`"),
        ({"command": ["x", 2**64]}, "put it in quotes"),
        ({"command": ["x", False]}, "/command/1"),
        ({"gpus": 8}, "gpus"),
        ({"minWorkers": 8}, "minWorkers"),
        ({"resources": {"rdma/hca": 1}}, "rdma/hca"),
        ({"env": [{"NCCL_DEBUG": "INFO"}]}, "NCCL_DEBUG"),
        ({"elastic": {"enabled": True, "nodeSelector": {}}}, "nodeSelector"),
        ({"elastic": {"enabled": True, "launcher": {"gpusPerPod": 1}}}, "gpusPerPod"),
        ({"elastic": {"launcher": {"queue": "team"}}}, "elastic.launcher needs elastic.enabled=true"),
        ({"extraPodSpec": {"volumes": []}}, "extraPodSpec.volumes has a value of its own; use volumes"),
        ({"extraContainerSpec": {"args": ["x"]}}, "use command"),
        ({"extraPodSpec": {"hostname": "x"}}, "extraPodSpec.hostname: the job depends on"),
        ({"podLabels": {"app.kubernetes.io/component": "x"}}, "the chart sets the label"),
    ],
)
def test_a_value_that_is_missing_unknown_or_misplaced_is_named(tmp_path, values, complaint):
    done = helm_template(tmp_path, **values)
    assert done.returncode != 0
    assert complaint in done.stderr
