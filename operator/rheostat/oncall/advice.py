"""Says what to do about each reason. A test keeps docs/troubleshooting.md equal to this table."""

ADVICE = {
    "Invalid": (
        "Correct the field that the message names. The policy was stored while the webhook was unreachable. "
        "`rheostat validate` finds such mistakes beforehand."
    ),
    "InternalError": (
        "This is a bug in Rheostat, and the policy is retried. The log of the operator, router or agent has "
        "the traceback."
    ),
    "Forbidden": "Rheostat lacks a permission. Check the chart's `rbac` values and `watchNamespaces`.",
    "RuleFailed": (
        "Check the rule that the message names. Most often it reads a label or key that is absent."
    ),
    "FetchFailed MetricUnknown": (
        "Check the port, path or URL, the credentials, the name of the series or queue, and any "
        "NetworkPolicies."
    ),
    "SecretNotFound SecretInvalid SecretUnreadable": (
        "Check the Secret's contents, and that it has the label `rheostat.dev/use`."
    ),
    "IdentityNotLent": (
        "Give `auth.aws` keys, or add the namespace to the chart's `sources.cloudIdentityNamespaces`."
    ),
    "SourceNotFound SourceSuspended SourceInvalid UnknownMetric MetricClash": (
        "Check the sources in `spec.sources`, and the metric names that they define."
    ),
    "MetricsUnknown MetricsPartial": (
        "Run `rheostat explain` on the source to see each pod's result. Nothing scales down while data is "
        "missing."
    ),
    "ScaleUpBlocked": (
        "New pods cannot be created or scheduled. The message quotes the quota's or the scheduler's reason."
    ),
    "ScaleDownHeld": (
        "The message names what holds the count: a rollout, pods that are not Ready, or a router's queue."
    ),
    "Throttled": (
        "Look for expensive rules, large answers and short intervals. The cause may be another policy in "
        "the same namespace."
    ),
    "TargetNotFound TargetNotScalable ScaleFailed NewerFormat": (
        "Check the workload that `spec.target` names."
    ),
    "FollowedNotFound FollowsInCircle": (
        "Check that `idle.follows` names a policy that exists, and that it does not lead back to this one."
    ),
    "Conflict": "An HPA or another policy controls the same thing. Remove one of the two.",
    "ServiceNotFound ServiceUnsuitable ServiceTaken PortNotFound WindowNotFound": (
        "Check the Service, port or ScalingWindow that the policy names."
    ),
    "NoRouter NotListening NoPort CannotPublish Publishing Measuring": (
        "If the reason persists, check the routers' pods and logs."
    ),
    "PodsEjected": (
        "The named pods keep failing requests, and the routers leave them out. Read those pods' logs."
    ),
    "NoLiveScheduler LeaseNotAllowed": "Check that the schedulers run, and where their Leases are.",
    "NamespaceNotEnabled NamespaceSelectorNotAllowed": (
        "Check that the namespace has opted in. Only a policy in Rheostat's namespace may select others."
    ),
    "NoAgents NoNodes AgentDown Starting Disabled Restored": (
        "Check the agent's DaemonSet, and the policy's `nodeSelector`."
    ),
    "Unknown Unsupported StaticCpuManager NotEnoughCpus WriteFailed NoCgroups CheckpointFailed": (
        "Check the node that the message names."
    ),
    "AdvertiseFailed EvictionRefused ModelServerFailed": (
        "A request from the agent failed. The message quotes the response."
    ),
    "NotInstalled InvalidConfig PluginFailed TimedOut": (
        "Check the custom plugin's or provider's installation, configuration and code. A queue provider "
        "needs the extra `queues`."
    ),
    "GroupNotReady": (
        "Look at the pods of the member that the message names. The later groups were started without it."
    ),
    "TooManyMembers": "Narrow `targets.selector`, or split the environment.",
    "TemplateUnusable": "Suspend the CronJob, and label it `rheostat.dev/use=true`.",
    "JobsFailing": "Read the logs of the failed Jobs. New ones are created less often until one succeeds.",
    "QuotaNotFound QuotaUnsuitable": (
        "Make `budget.quota` name a ResourceQuota without scopes that limits what pods take."
    ),
    "LimitedByBudget": "`rheostat explain` shows who has the quota. Raise it, or change the priorities.",
    "PinIgnored": (
        "Correct the pin with `rheostat pin`, or remove it with `rheostat unpin`. Beside an HPA, set the "
        "HPA's own bounds."
    ),
    "NotSeen": "If this lasts, check that an operator leads and that it watches the namespace.",
    "OperatorDown": (
        "Check the operator's pods and their logs. Counts stay as they are meanwhile, and routers still "
        "wake targets."
    ),
    "AtMaximum": "If callers suffer, raise `maxReplicas`, or go past it for a while with `rheostat pin`.",
    "Pinned": "A pin ends by itself. `rheostat unpin` ends it sooner.",
}
_BY_REASON = {reason: advice for reasons, advice in ADVICE.items() for reason in reasons.split()}


def advice_for(reason: str) -> str:
    return _BY_REASON.get(reason, "Run `rheostat explain` on the policy.")
