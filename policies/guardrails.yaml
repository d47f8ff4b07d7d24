# Limits every team's ScalingWindows with the API server's own admission policies. It applies in the namespaces
# that have the label rheostat.dev/guardrails=enabled. Remove the namespaceSelector to apply it everywhere.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: scalingwindow-guardrails
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [rheostat.dev], apiVersions: ["*"], resources: [scalingwindows], operations: [CREATE, UPDATE]}
  variables:
  - {name: most, expression: "50"}
  - name: pin
    expression: object.metadata.?annotations[?'rheostat.dev/pin'].orValue('')
  - name: unchanged  # A policy from before the guardrails can still be pinned in an incident.
    expression: oldObject != null && object.spec == oldObject.spec
  validations:
  - expression: variables.unchanged || object.spec.?maxReplicas.orValue(0) <= variables.most
    messageExpression: "'maxReplicas may be at most ' + string(variables.most)"
  - expression: >-
      variables.unchanged || !has(object.spec.rules) || !has(object.spec.sources) || has(object.spec.fallback)
      || object.spec.?target.?kind.orValue('') == 'CronJob'
    message: a policy that scales on metrics needs a fallback
  # A pin may pass maxReplicas, so it needs the cap too. An escape could hide the name of its field.
  - expression: >-
      !variables.pin.contains('\\u') && variables.pin.findAll('"replicas"\\s*:\\s*[0-9]+').all(given,
      int(given.find('[0-9]+')) <= variables.most)
    messageExpression: "'a pin may have at most ' + string(variables.most) + ' replicas'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: scalingwindow-guardrails
spec:
  policyName: scalingwindow-guardrails
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {rheostat.dev/guardrails: enabled}
