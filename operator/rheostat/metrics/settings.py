"""Checks that a MetricSource's settings fit its provider, as far as the CRD's schema cannot."""

import re

from yarl import URL

from rheostat.api.errors import FieldError, Invalid
from rheostat.api.metric_source import PROVIDERS, Auth, MetricSourceSpec, MetricSpec
from rheostat.api.rules import Compiler

_READ_BY = {"pods": "series", "prometheus": "query", "http": "value", "external": "metric"}
_OWN_HEADERS = {"host", "connection", "content-length", "transfer-encoding", "accept-encoding", "upgrade"}
_PORT_NAME = r"(?=.*[a-z])[a-z0-9]([-a-z0-9]{0,13}[a-z0-9])?"


def check(spec: MetricSourceSpec, compiler: Compiler) -> str:
    """Returns the provider's name."""
    given = [name for name in PROVIDERS if getattr(spec, name) is not None]
    if len(given) != 1:
        raise Invalid([FieldError("spec", f"give exactly one of {', '.join(PROVIDERS)}")])
    (provider,) = given
    for index, metric in enumerate(spec.metrics):
        _check_metric(compiler, f"spec.metrics[{index}]", metric, provider)
    if not (spec.metrics or spec.sets or spec.preset or spec.resources or spec.router):
        compiler.refuse(
            "spec.metrics", "there is nothing to measure; list a metric, or for pods give a preset"
        )
    _check_tolerance(compiler, spec)
    if spec.pods is not None:
        _check_port(compiler, spec.pods.port)
        _check_auth(compiler, "spec.pods.auth", spec.pods.auth, spec.pods.scheme == "https")
    elif spec.sets:
        compiler.refuse("spec.sets", "sets need the pods provider")
    if remote := spec.prometheus or spec.http:
        _check_url(compiler, f"spec.{provider}.url", remote.url)
        _check_auth(compiler, f"spec.{provider}.auth", remote.auth, remote.url.startswith("https"))
    return provider


def _check_metric(compiler: Compiler, path: str, metric: MetricSpec, provider: str) -> None:
    allowed = [*([_READ_BY[provider]] if provider in _READ_BY else []), "expression"]
    given = [name for name in (*_READ_BY.values(), "expression") if getattr(metric, name) is not None]
    if foreign := [name for name in given if name not in allowed]:
        compiler.refuse(f"{path}.{foreign[0]}", f"with the {provider} provider, give {' or '.join(allowed)}")
    elif len(given) != 1:
        compiler.refuse(path, f"give {'either ' * (len(allowed) > 1)}{' or '.join(allowed)}")
    if metric.selector is not None and metric.metric is None:
        compiler.refuse(f"{path}.selector", "goes only with `metric`, for the external provider")
    if metric.expression is not None and (metric.counter or metric.if_absent is not None):
        field = "counter" if metric.counter else "ifAbsent"
        compiler.refuse(f"{path}.{field}", "does not apply to an expression; set it on the metrics it reads")


def _check_tolerance(compiler: Compiler, spec: MetricSourceSpec) -> None:
    given, path = 0 if spec.tolerate_missing is None else spec.tolerate_missing, "spec.tolerateMissing"
    if not (given >= 0 if isinstance(given, int) else re.fullmatch(r"([1-9]?[0-9]|100)%", given)):
        compiler.refuse(path, "must be a count such as 2, without quotes, or a whole percentage such as 10%")
    elif given and not (spec.pods or spec.resources or spec.router):
        compiler.refuse(path, "needs a provider with several targets: pods, resources or router")


def _check_port(compiler: Compiler, port: int | str) -> None:
    if not (0 < port < 65536 if isinstance(port, int) else re.fullmatch(_PORT_NAME, port)):
        compiler.refuse(
            "spec.pods.port", "must be a number from 1 to 65535, without quotes, or a container port's name"
        )


def _check_url(compiler: Compiler, path: str, text: str) -> None:
    try:
        url = URL(text)
        usable = bool(url.port) and re.fullmatch(r"[-\w.:]+", url.raw_host or "", re.ASCII) is not None
    except ValueError:
        usable = False
    if not usable:
        compiler.refuse(
            path, "is not a URL; write one like http://queue.jobs:8080/stats or https://[fd00::1]"
        )
    elif url.user is not None or url.password is not None:
        compiler.refuse(path, "must not hold credentials; put them in a Secret and name it in auth.basic")


def _check_auth(compiler: Compiler, path: str, auth: Auth | None, secure: bool) -> None:
    if auth is None:
        return
    if not secure and (auth.ca or auth.client_certificate or auth.server_name):
        compiler.refuse(path, "ca, clientCertificate and serverName need https")
    taken = _OWN_HEADERS | ({"authorization"} if auth.bearer_token or auth.basic else set())
    for index, header in enumerate(auth.headers):
        if header.name.lower() in taken:
            compiler.refuse(f"{path}.headers[{index}].name", f"{header.name} is set already; leave it out")
        taken.add(header.name.lower())
