"""A release of the Helm chart on the test cluster, and the means to watch it."""

import contextlib
import json
import re
import shutil
import time

from harness import ROOT, program, wait_until
from harness.elastic import WORKER, undisturbed
from kubernetes_cluster import IMAGE

CHART = ROOT / "deploy" / "chart"


class Release:
    """Its pods have `folder` as their working directory, with the test worker in it."""

    def __init__(self, kubernetes, name, folder):
        self.kubernetes = kubernetes
        self.name = name
        self.folder = folder
        folder.mkdir()
        folder.chmod(0o777)
        shutil.copy(program(WORKER), folder)

    def install(self, lent=(), **values):
        """`lent` are folders of this machine, which the workers' pods get at the same paths."""
        values = {
            "image": IMAGE,
            "imagePullPolicy": "Never",
            "sharedMemory": "",
            "workingDir": "/shared",
            "volumes": [{"name": "shared", "hostPath": {"path": str(self.folder)}}],
            "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
            **values,
        }
        values["volumes"] += [
            {"name": f"lent-{at}", "hostPath": {"path": str(path)}} for at, path in enumerate(lent)
        ]
        values["volumeMounts"] += [
            {"name": f"lent-{at}", "mountPath": str(path), "readOnly": True} for at, path in enumerate(lent)
        ]
        self.kubernetes.run("helm", "install", self.name, CHART, "--values", "-", stdin=json.dumps(values))

    def upgrade(self, setting):
        self.kubernetes.run("helm", "upgrade", self.name, CHART, "--reuse-values", "--set", setting)

    def remove(self):
        self.kubernetes.run("helm", "uninstall", self.name, "--ignore-not-found")
        own = f"app.kubernetes.io/instance={self.name}"
        self.kubernetes.run("kubectl", "delete", "pod", "--force", "--wait=false", "-l", own)
        # A kubelet ends them after their records have gone.
        self.wait(lambda: not self.kubernetes.get("pods", "-l", own)["items"], "the pods to be deleted")
        self.wait(lambda: not self.processes(), "the pods to end")

    def processes(self):
        return [each for each in self.kubernetes.processes() if "KUBERNETES_PORT" in each.environment]

    def workers(self):
        """By host: the process of its test worker."""
        return {
            each.environment["HOROVOD_HOSTNAME"]: each for each in self.processes() if each.name == WORKER
        }

    def signal_container(self, process, number):
        """Signals all processes of the container that this one is in."""
        namespace = process.pidfd.readlink("ns/pid")
        for each in self.processes():
            with contextlib.suppress(OSError):
                if each.pidfd.readlink("ns/pid") == namespace:
                    each.kill(number)

    def wait(self, condition, what, timeout=120):
        def patiently():
            found = condition()
            time.sleep(0 if found else 0.3)  # Each look costs the API server a request.
            return found

        return wait_until(patiently, lambda: f"{what}\n{self.describe()}", timeout)

    def pods(self, job=None):
        return self.kubernetes.get("pods", "-l", f"job-name={job or self.name}")["items"]

    def running(self, index=None, job="launcher"):
        """The name of the workers' pod of that index, or else of that job's. None if it is not running."""
        for pod in self.pods(f"{self.name}-{job}" if index is None else None):
            metadata = pod["metadata"]
            is_it = index is None or metadata["labels"]["batch.kubernetes.io/job-completion-index"] == str(
                index
            )
            if is_it and pod["status"]["phase"] == "Running" and "deletionTimestamp" not in metadata:
                return metadata["name"]
        return None

    def log(self, pod):
        return self.kubernetes.run("kubectl", "logs", "--request-timeout=5s", pod, check=False).stdout

    def follow(self, pod):
        """Its whole log, once it has ended."""
        return self.kubernetes.run("kubectl", "logs", "--follow", pod, timeout=400).stdout

    def logs(self, job=None):
        """By index."""
        return [self.log(name) for name in sorted(pod["metadata"]["name"] for pod in self.pods(job))]

    def execute(self, pod, *command, check=True):
        return self.kubernetes.run("kubectl", "exec", pod, "--", *command, check=check)

    def status(self):
        """Of an elastic job. None while it has no launcher."""
        pod = self.running()
        done = self.execute(pod, "roundel", "status", "--json", check=False) if pod else None
        return json.loads(done.stdout) if done and done.returncode == 0 else None

    def await_training(self, size, after=0):
        """Waits for a generation of that size, later than `after`, in which all have finished a commit."""

        def training():
            status = self.status()
            workers = status["workers"] if status else []
            is_whole = len(workers) == size and all(worker["last_operation"] for worker in workers)
            return is_whole and status["generation"] > after and status["commit"] > 0 and status

        return self.wait(training, f"{size} workers to train")

    def await_end(self, job=None):
        """Returns "Complete" or "Failed", once none of its pods is left running."""

        def outcome():
            conditions = self.kubernetes.get("job", job or self.name)["status"].get("conditions", [])
            return next((each["type"] for each in conditions if each["type"] in ("Complete", "Failed")), None)

        return self.wait(outcome, "the Job to end")

    def endings(self, job=None):
        return [pod["status"]["containerStatuses"][0]["state"]["terminated"] for pod in self.pods(job)]

    def exit_codes(self, job=None):
        return [ending["exitCode"] for ending in self.endings(job)]

    def assert_exact(self, text):
        (last,) = re.findall(r"(?m)<stdout>:(epochs .*)$", text)
        assert last.endswith(" exact")
        assert last == undisturbed(int(last.split()[1]))

    def describe(self):
        listing = self.kubernetes.run("kubectl", "get", "jobs,pods,events", check=False).stdout[-5000:]
        pods = self.kubernetes.get("pods", "-l", f"app.kubernetes.io/instance={self.name}")["items"]
        names = [pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] != "Pending"]
        return listing + "".join(f"\n--- {name}\n{self.log(name)[-2500:]}" for name in names)
