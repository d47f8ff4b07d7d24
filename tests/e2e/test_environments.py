"""Environments, Jobs and scale-down costs with real pods, under the chart's own permissions."""

import json

import pytest

from tests.e2e.queue_app import NAME, QueueApp
from tests.support.environments import DB, cron_job, environment, gpu_quota, job_template, member
from tests.support.routing import call, service
from tests.support.waiting import eventually
from tests.support.windows import window

pytestmark = pytest.mark.usefixtures("real_node")

KIND = "ScalingWindow"
PORTS = [{"name": "web", "port": 80, "targetPort": 8080}]
DATABASE = "sleep 3; mkdir /tmp/www; echo stored > /tmp/www/index.html; exec httpd -f -p 8080 -h /tmp/www"
# The web pod reads from the database once, as it starts. If that fails, it serves the error for ever.
WEB = """
mkdir /tmp/www
timeout 2 wget -q -O /tmp/www/index.html http://{database}/ || echo no database > /tmp/www/index.html
exec httpd -f -p 8080 -h /tmp/www
"""


def running(body, image, script, **container):
    spec = body["spec"].get("jobTemplate", body)["spec"]["template"]["spec"]
    spec["containers"] = [{"name": "main", "image": image, "command": ["sh", "-c", script], **container}]
    spec["terminationGracePeriodSeconds"] = 1
    return body


def test_a_web_pod_that_needs_its_database_answers_the_first_request_through_either_service(
    namespace, busybox
):
    probe = {"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}}
    # The database's Service is not selected, so nothing but the order can keep the web pod from failing.
    database = namespace.apply(service("db", PORTS))["spec"]["clusterIP"]
    entrances = [service("web", PORTS), service("web", PORTS)]
    for body, name in zip(entrances, ("shop", "admin"), strict=True):
        body["metadata"] = {"name": name, "labels": {"wakes": "yes"}}
    addresses = [namespace.apply(body)["spec"]["clusterIP"] for body in entrances]
    namespace.apply(
        running(member("db", 1, DB, "StatefulSet"), busybox, DATABASE, **probe),
        running(member("web"), busybox, WEB.format(database=database), **probe),
        cron_job("report"),
    )
    namespace.wait_for_pods("", 2)
    namespace.apply(environment(idle={"for": "2s"}, wake={"services": {"matchLabels": {"wakes": "yes"}}}))
    for address in addresses:
        namespace.wait_for(KIND, "env", reason="Asleep")
        eventually(lambda: not namespace.list("Pod"))
        assert namespace.get("CronJob", "report")["spec"]["suspend"]
        assert call(address, "/").data == b"stored\n"
    namespace.delete(KIND, "env")
    eventually(lambda: not namespace.get("CronJob", "report")["spec"]["suspend"])


def test_jobs_a_budget_and_costs_need_no_more_rights_than_the_chart_gives(namespace, busybox):
    jobs = window(
        "once", {"apiVersion": "batch/v1", "kind": "CronJob", "name": "once"}, sources=[], minReplicas=0
    )
    jobs["spec"]["rules"] = [{"name": "one", "replicas": 1}]
    namespace.apply(running(job_template("once"), busybox, "sleep 600"), jobs, gpu_quota(1))
    namespace.wait_for_pods("app=once", 1)
    app = QueueApp(namespace, busybox, queue=20)
    namespace.patch(
        KIND, NAME, {"spec": {"budget": {"quota": "gpus"}, "scaleDownCost": "-target.metrics.queue"}}
    )
    app.wait_for(2)
    eventually(lambda: namespace.status(KIND, NAME)["budget"])
    namespace.wait_for(KIND, NAME)
    # QueueApp protects its first pod, but that is now the cheapest.
    (first,) = (pod for pod in namespace.list("Pod", f"app={NAME}") if "deletion-cost" in json.dumps(pod))
    app.report(5)
    app.wait_for(1)
    assert namespace.ready_pods(f"app={NAME}")[0]["metadata"]["name"] != first["metadata"]["name"]
