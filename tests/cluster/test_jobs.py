"""Jobs from a CronJob template, with the real Job and CronJob controllers."""

import pytest

from tests.support.environments import cron_job, job_template
from tests.support.waiting import eventually
from tests.support.windows import LOAD, serving_dial, window

KIND = "ScalingWindow"
POLICY = window(
    target={"apiVersion": "batch/v1", "kind": "CronJob", "name": "app"}, minReplicas=0, rules=[LOAD]
)


@pytest.fixture
def dial():
    with serving_dial(3) as dial:
        yield dial


def numbers(namespace):
    return sorted(int(job["metadata"]["name"].rpartition("-")[2]) for job in namespace.list("Job"))


def test_jobs_are_created_from_a_usable_template_and_never_stopped(namespace, dial):
    namespace.apply(cron_job("app"), dial.source(), POLICY)
    assert (
        "must have the label"
        in namespace.wait_for(KIND, "app", status=False, reason="TemplateUnusable")["message"]
    )
    template = job_template("app")
    template["spec"]["successfulJobsHistoryLimit"] = 1
    namespace.apply(template)
    pods = namespace.wait_for_pods("app=app", 3)
    for dial.load in (1, None):
        namespace.wait_for_scrapes("dial", 5)
    assert numbers(namespace) == [1, 2, 3]

    for pod in pods:
        namespace.kubectl("annotate", "pod", pod["metadata"]["name"], "sandbox.rheostat.dev/run-for=0s")
    eventually(lambda: len(numbers(namespace)) == 1)
    namespace.wait_for_scrapes("dial", 5)
    assert max(numbers(namespace)) <= 3
    dial.load = 2
    eventually(lambda: numbers(namespace)[1:] == [4, 5])


def test_jobs_that_keep_failing_are_reported(namespace, dial):
    dial.load = 1
    namespace.apply(job_template("app", job={"activeDeadlineSeconds": 1}), dial.source(), POLICY)
    assert "keep failing" in namespace.wait_for(KIND, "app", status=False, reason="JobsFailing")["message"]


def test_a_silent_watch_and_a_restart_create_no_job_twice(new_sandbox, dial):
    sandbox = new_sandbox(roles=[], node=False, schedulers=[])
    namespace, dial.load = sandbox.cluster.new_namespace(), 0
    namespace.apply(job_template("app"), dial.source(), POLICY)
    with sandbox.proxied_operator() as (operator, proxy):
        namespace.wait_for(KIND, "app")
        proxy.silence_watches()
        for dial.load in (3, 5):
            eventually(lambda: len(numbers(namespace)) >= dial.load)
        # Another operator's Job is one that this one's watch does not show.
        (job, *_) = namespace.list("Job")
        name, labels = (
            job["metadata"]["name"][:-1] + "6",
            {"rheostat.dev/template": job["metadata"]["labels"]["rheostat.dev/template"]},
        )
        spec = job_template("app")["spec"]["jobTemplate"]["spec"]
        namespace.create(
            {
                "apiVersion": "batch/v1",
                "kind": "Job",
                "metadata": {"name": name, "labels": labels},
                "spec": spec,
            }
        )
        dial.load = 7
        eventually(lambda: namespace.status(KIND, "app")["currentReplicas"] == 7)
        operator.stop()
        operator.start()
        dial.load = 8
        eventually(lambda: namespace.status(KIND, "app")["currentReplicas"] == 8)
    assert numbers(namespace) == list(range(1, 9))
