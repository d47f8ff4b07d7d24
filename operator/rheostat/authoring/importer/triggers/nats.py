"""Converts the `nats-jetstream` trigger."""

from dataclasses import replace

from rheostat.authoring.importer.triggers import connection
from rheostat.authoring.importer.triggers.trigger import KedaTrigger, WakingTrigger


def convert(trigger: KedaTrigger) -> WakingTrigger:
    settings, draft = trigger.settings, trigger.draft
    endpoint = trigger.require("natsServerMonitoringEndpoint", auth_first=True)
    if endpoint.text is None:
        content = f"the address for clients, which is usually the host in {endpoint.origin} with port 4222"
        provider = {"urlFrom": trigger.new_secret(endpoint.path, "url", content)}
    else:
        host = connection.split(endpoint, "//" + endpoint.text.strip().rpartition("://")[2]).hostname
        address = connection.host_and_port(replace(endpoint, text=host), None)
        provider = connection.url(trigger, replace(endpoint, text=f"{address}:4222"), "nats")
    draft.changed(
        endpoint.path,
        "KEDA reads the monitoring port, and Rheostat connects as a client, to port 4222; correct that, and "
        "add auth, if the server's clients need another port, TLS or credentials",
    )
    settings.skip("useHttps")
    if (account := trigger.find("account", "accountID")) and account.known != "$G":
        draft.to_do(account.path, f"add auth for a user of the account in {account.origin}")
    if settings.text("lagStrategy", "all") != "all":
        draft.changed(trigger.path("lagStrategy"), "messages that await their acknowledgement count too")
    metric = {"stream": trigger.text("stream"), "consumer": trigger.text("consumer")}
    activation = settings.number("activationLagThreshold", 0)
    return trigger.measure(
        {"nats": provider, "metrics": [metric]}, trigger.target("lagThreshold", 10), activation
    )
