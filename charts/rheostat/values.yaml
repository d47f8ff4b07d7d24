image:
  # Build the Dockerfile, push it to a registry that your nodes can reach, and name it here.
  repository: rheostat
  # If this is empty, the chart's appVersion is used.
  tag: ""
  # A digest (sha256:...) takes precedence over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # These are names of Secrets in the release's namespace.
  pullSecrets: []

# The levels are debug, info, warning and error.
logLevel: info

# Rheostat acts only in these namespaces, which must exist, and in the release's own. An empty list means all.
watchNamespaces: []

crds:
  # The CRDs are upgraded with the release, and stay when it is uninstalled.
  install: true

rbac:
  # Let the view, edit and admin roles cover MetricSources, ScalingWindows and DispatchPolicies.
  aggregate: true
  # Let a ScalingWindow target these resources as well as Deployments, StatefulSets and ReplicaSets. Example:
  # [{apiGroup: argoproj.io, resource: rollouts}].
  scalable: []
  # Let MetricSources use Secrets. Without it, Rheostat can read no Secret but its own.
  readSecrets: true
  # Let a DispatchPolicy's `rescue` delete pods.
  deletePods: true
  # Let an environment suspend and resume its CronJobs. An admission policy keeps Rheostat from changing what they run.
  suspendCronJobs: false
  # Let a ScalingWindow create Jobs from a CronJob. Whoever takes over the operator could then run any pod.
  createJobs: false
  # Let `scaleDownCost` annotate pods. An admission policy keeps Rheostat from changing their spec or labels.
  annotatePods: false
  # If watchNamespaces is set, list here the other namespaces in which schedulers keep their Leases.
  schedulerNamespaces: [kube-system]

sources:
  # Sources may, or may not, connect to these CIDRs. The most specific CIDR wins.
  # Loopback, link-local and multicast addresses are refused unless allowed here.
  allowAddresses: []
  denyAddresses: []
  # Sources in these namespaces may use Rheostat's own AWS identity, by giving `auth.aws` without keys.
  cloudIdentityNamespaces: []
  # These go on the operator's and the router's ServiceAccounts. IRSA needs eks.amazonaws.com/role-arn here.
  serviceAccountAnnotations: {}

operator:
  # Each shard has this many replicas: a leader, and standbys.
  replicas: 2
  # Namespaces are divided between this many shards. Plan one for every 3,000 ScalingWindows.
  shards: 1
  # These shards, which count from 0, take only the namespaces whose label rheostat.dev/shard names them.
  reservedShards: []
  # If the leader crashes, the standby takes over after this time.
  leaseDuration: 15s
  # Run on the nodes' network, for an API server that cannot reach pods, as on EKS with an overlay network.
  # Each replica then needs a node of its own, and the release's namespace must allow privileged pods.
  hostNetwork: false
  # With hostNetwork, these ports must be free on the nodes.
  hostPorts: {webhook: 19443, health: 19681}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

router:
  # A ScalingWindow's `wake` and a DispatchPolicy's `requests` need the router.
  enabled: true
  replicas: 2
  # Every node must apply a changed EndpointSlice within this time. Raise it in a large cluster.
  kubeProxyDelaySeconds: 3
  # A router that is stopping waits this long for open connections to end.
  drainSeconds: 120
  # This decides whether the routers' endpoints name their pods: auto, always or never. AWS and GKE load balancers
  # need that, and Istio's ambient mode fails with it. With auto, they do unless the cluster has Istio's API.
  targetRefs: auto
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

agent:
  # The agent runs ResourcePlugins. It runs as root and mounts the node's cgroups, so the release's namespace
  # must allow privileged pods. The container itself is not privileged and has no capabilities.
  enabled: false
  # The agent runs these plugin types. For example, "*,-custom" means all except custom plugins.
  plugins: "*"
  # Let the qos plugin evict pods.
  evict: true
  # Restrict each agent's writes to its own node. This needs Kubernetes 1.30 or later.
  admissionPolicy: true
  # These two paths are on the node.
  stateDir: /var/lib/rheostat
  cpuManagerState: /var/lib/kubelet/cpu_manager_state
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  podAnnotations: {}
  podLabels: {}
  priorityClassName: system-node-critical
  nodeSelector: {}
  tolerations: [{operator: Exists}]
  affinity: {}

# The chart can run unmodified kube-schedulers, among which a DispatchPolicy chooses.
scheduler:
  # Each shard has a Lease of its name in kube-system, and uses only the nodes that have its labels. Example:
  # [{name: batch-a, nodeLabels: {shard: a}}, {name: batch-b, nodeLabels: {shard: b}}].
  shards: []
  image:
    repository: registry.k8s.io/kube-scheduler
    # If this is empty, the cluster's version is used. Without a cluster, set it or give Helm --kube-version.
    tag: ""
  # Each shard has this many replicas. One leads, and the others stand by.
  replicas: 2
  # These limit each shard's API requests per second, and so how fast it binds pods. They are upstream's defaults.
  qps: 50
  burst: 100
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

webhook:
  # This decides what happens to a policy that is applied while no operator answers. With Ignore, it is stored,
  # and it becomes Stalled if it is invalid. Choose Fail only after the first install.
  failurePolicy: Ignore
  # The certificate is replaced at this interval.
  certificateRenewal: 2160h
  certManager:
    # Have cert-manager make the certificate, in place of the operator.
    enabled: false
    # Example: {kind: ClusterIssuer, name: internal}. If this is empty, the chart creates its own CA.
    issuerRef: {}

serviceMonitor:
  # Install a ServiceMonitor. This needs the Prometheus Operator's CRDs.
  enabled: false
  interval: 30s
  labels: {}

prometheusRule:
  # Install alert rules. This needs the Prometheus Operator's CRDs.
  enabled: false
  labels: {}

dashboard:
  # Install a Grafana dashboard in a ConfigMap, with the labels that Grafana's sidecar looks for.
  enabled: false
  labels: {grafana_dashboard: "1"}

networkPolicy:
  # Limit who may connect to Rheostat's pods. Each list holds NetworkPolicy peers; an empty one admits all.
  enabled: false
  # These peers may call the webhooks. List the API server here.
  apiServer: []
  # These peers may scrape /metrics.
  monitoring: []
  # These peers may reach the routers, and through them every workload that has `wake` or `requests`.
  callers: []
  # With operator.hostNetwork and a `monitoring` list, list here the addresses from which the nodes reach pods.
  nodes: []
