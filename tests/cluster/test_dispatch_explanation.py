"""Tests what a policy for pods explains. The runner runs in the test's process and acts as a standby."""

import asyncio

from prometheus_client import CollectorRegistry

from rheostat.kinds import DISPATCH_POLICY
from rheostat.kube.client import Client
from rheostat.kube.credentials import Credentials
from rheostat.kube.pods import Pods
from rheostat.operator.dispatch.dispatcher import Dispatcher
from rheostat.operator.dispatch.runner import PodRunner, PodRunnerDependencies
from rheostat.runtime.budget import CpuBudget
from rheostat.runtime.clock import Clock
from rheostat.runtime.runner import Applied
from tests.support.dispatching import ENABLED, NO_SOURCES, IdleSchedulers, only, pod, policy, start
from tests.support.waiting import eventually_async


async def test_it_shows_its_own_waiting_pods_and_each_schedulers_verdict(new_namespace):
    team, other = new_namespace(ENABLED), new_namespace(ENABLED)
    async with Client(await Credentials.load(str(team.kubeconfig))) as client:
        with IdleSchedulers(team) as idle:
            a, b = idle.names
            start(team, policy(schedulers=idle.entries(), filters=only(a)))
            other.create(pod("secret", schedulerName=a))
            watched, clock, reports = [team.name, other.name], Clock(), []
            standby, pods = client.gated(lambda _: 0), Pods(client, watched).informer
            dispatcher = Dispatcher(standby, pods.watch, watched, clock, CollectorRegistry())
            dependencies = PodRunnerDependencies(
                dispatcher=dispatcher,
                client=standby,
                sources=NO_SOURCES,
                pods=pods.items,
                budget=CpuBudget(clock),
                clock=clock,
                home="home",
            )
            applied = Applied(
                *DISPATCH_POLICY.load(team.get("DispatchPolicy", "batch")), reports.append, print
            )
            runner = PodRunner(dependencies, applied)
            running = asyncio.create_task(runner.run())
            await eventually_async(lambda: reports and reports[-1].status.live_targets == 2)
            team.create(pod("mine"))
            await eventually_async(lambda: runner.explain().tables["Waiting pods"])
            explanation = runner.explain()
            running.cancel()
            dispatcher.pods.stop()
            dispatcher.namespaces.stop()
            runner.close()

    tables = explanation.tables
    assert f"gave the latest pod, {team}/mine, to {a}" in explanation.summary[1]
    assert [(row["name"], row["load"], row["waitingPods"]) for row in tables["Schedulers"]] == [
        (a, 2, 1),
        (b, 0, 0),
    ]
    assert [(row["chosen"], row["droppedBy"], row["score"]) for row in tables["Latest choice"]] == [
        (True, "", -1.0),
        (False, "only", None),
    ]
    assert [row["pod"] for row in tables["Waiting pods"]] == [f"{team}/mine"]
    assert "secret" not in repr(explanation)
