"""On a real kubelet: a service beside CPU hogs under the shipped policy, and what the agent costs."""

import itertools
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import urllib3

from benchmarks.crowd import cpu_seconds, peak_megabytes
from benchmarks.report import Report
from rheostat.agent.cgroups import Cgroups
from tests.e2e import harness
from tests.e2e.harness import isolation
from tests.e2e.release import Release
from tests.support.cluster import Cluster
from tests.support.waiting import eventually

SECONDS = 15
TURNS = 3
PODS = 110
POLICY = harness.PROJECT / "policies" / "colocation.yaml"

# Tasks of 2 ms arrive at random, 50 a second. Latency counts from when one was due, so waiting counts.
SERVICE = """
import http.server, json, random, time

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        arrivals, latencies, due = random.Random(1), [], time.monotonic()
        for _ in range(50 * int(self.path[1:])):
            due += arrivals.uniform(0.005, 0.035)
            time.sleep(max(due - time.monotonic(), 0))
            done = time.thread_time() + 0.002
            while time.thread_time() < done:
                pass
            latencies.append((time.monotonic() - due) * 1000)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(latencies).encode())

http.server.HTTPServer(("", 8000), Handler).serve_forever()
"""


def pod(name, image, command, labels=None, **container):
    spec = {
        "containers": [{"name": "main", "image": image, "command": command, **container}],
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec}


def cgroup_file(running, controller, name):
    cgroups = Cgroups(Path("/sys/fs/cgroup"))
    cgroups.scan()
    container = running["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
    return Path(cgroups.path(controller, cgroups.find(running["metadata"]["uid"], container), name))


def cores_during(pods, work):
    """Returns the cores that the pods used, and what `work` gave."""
    files = [cgroup_file(pod, "cpuacct", "cpuacct.usage") for pod in pods]
    before, started = sum(int(file.read_text()) for file in files), time.monotonic()
    result = work()
    return (sum(int(file.read_text()) for file in files) - before) / 1e9 / (
        time.monotonic() - started
    ), result


def beside_hogs(report, cluster):
    cpus, requests = len(os.sched_getaffinity(0)), {"requests": {"cpu": "100m"}}
    probe = {"tcpSocket": {"port": 8000}, "periodSeconds": 1}
    command = ["python", "-c", SERVICE]
    cluster.create(
        pod(
            "service",
            os.environ[harness.IMAGE],
            command,
            {"app": "service"},
            resources=requests,
            startupProbe=probe,
        )
    )
    url = f"http://{cluster.wait_for_pods('app=service', 1)[0]['status']['podIP']}:8000/{SECONDS // TURNS}"

    def latencies():
        return urllib3.request("GET", url, timeout=120).json()

    def summary(turns):
        cores, found = zip(*turns, strict=True)
        return statistics.mean(cores), statistics.quantiles(itertools.chain(*found), n=100)[-1]

    _, alone = summary([(0, latencies())])
    spin = ["sh", "-c", f"for n in $(seq {cpus}); do (while :; do :; done) & done; wait"]
    labels = {"app": "hog", "rheostat.dev/qos": "reclaimed"}
    for index in range(4):
        resources = {"requests": {"cpu": f"{150 * cpus}m"}}
        cluster.create(pod(f"hog-{index}", os.environ[harness.BUSYBOX], spin, labels, resources=resources))
    hogs = cluster.wait_for_pods("app=hog", 4)
    without, under = [], []
    for turn in range(TURNS):
        if turn:
            cluster.kubectl("delete", "--filename", POLICY)
            time.sleep(3)
        without.append(cores_during(hogs, latencies))
        cluster.apply(POLICY)
        cluster.wait_for("ResourcePlugin", "protect-services")
        time.sleep(5)
        under.append(cores_during(hogs, latencies))
    (unmanaged_cores, unmanaged), (cores, managed) = summary(without), summary(under)
    cluster.kubectl("delete", "pods", "--selector=app=hog")

    report.add("p99 of a 2 ms task, alone", alone, "ms")
    report.add(
        "p99 beside hogs, shipped policy", managed, "ms", peer=("unmanaged", unmanaged), ratio_at_most=0.2
    )
    share = ("unmanaged", 100 * unmanaged_cores / cpus)
    report.add("the hogs' share of the node", 100 * cores / cpus, "%", peer=share, at_least=100 / 3)


def on_a_full_node(report, cluster, release):
    """Every other pod is reclaimed, so its quota and weight are checked on each tick."""
    count = PODS - len(cluster.list("Pod", namespace=""))
    for index in range(count):
        labels = {"app": "filler"} | ({"rheostat.dev/qos": "reclaimed"} if index % 2 else {})
        body = pod(f"filler-{index}", os.environ[harness.BUSYBOX], ["sleep", "inf"], labels)
        body["spec"]["hostNetwork"] = True  # They start much sooner.
        cluster.create(body)
    eventually(lambda: time.sleep(2) or len(cluster.ready_pods("app=filler")) == count, timeout=600)
    time.sleep(3)
    (agent,) = release.pods("agent")
    kubelet = next(entry.name for entry in Path("/proc").glob("[0-9]*") if _name(entry) == "kubelet")
    before = cpu_seconds(kubelet)
    cores, _ = cores_during([agent], lambda: time.sleep(SECONDS))
    peer = ("the kubelet", 100 * (cpu_seconds(kubelet) - before) / SECONDS)
    report.add(f"agent CPU, {PODS} pods, every 1 s", 100 * cores, "% of a core", peer=peer, ratio_at_most=0.9)
    own = cgroup_file(agent, "cpu", "cgroup.procs").read_text().strip()
    peer = ("the kubelet", peak_megabytes(kubelet))
    report.add(f"agent peak memory, {PODS} pods", peak_megabytes(own), "MB", peer=peer, at_most=120)


def _name(process):
    try:
        return (process / "comm").read_text().strip()
    except OSError:
        return ""


def main():
    inside = harness.NODE in os.environ
    if not inside and os.geteuid() == 0 and isolation.has_cgroup_v1():
        again = [sys.executable, "-m", "benchmarks.node"]
        return subprocess.call([sys.executable, "-m", harness.__name__, *again])
    report = Report("Sharing a node")
    if not inside:
        report.skip("everything", "a private kubelet needs root and cgroup v1")
        return report.finish()
    cluster = Cluster(os.environ[harness.KUBECONFIG])
    release = Release(cluster)
    release.install(
        {"operator": {"replicas": 1}, "router": {"enabled": False}, "webhook": {"certificateRenewal": "1h"}}
    )
    beside_hogs(report, cluster)
    on_a_full_node(report, cluster, release)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
