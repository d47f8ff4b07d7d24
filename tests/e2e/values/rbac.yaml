rbac:
  suspendCronJobs: true
  createJobs: true
  annotatePods: true
