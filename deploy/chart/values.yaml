# Yours, made FROM that of deploy/Dockerfile.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# What each worker runs. Every word arrives as it is written: Kubernetes expands no $(NAME) in it.
# A number is the exception, since YAML reads 1.10 as 1.1: put it in quotes where its spelling matters.
command: []
workingDir: ""
# More options of `roundel pod`, such as [--checkpoint-dir, /data/run7].
options: []
# As in a container's spec. They go to the workers' pods, and not to an elastic job's launcher.
env: []
envFrom: []
volumes: []
volumeMounts: []
# The image is read-only. This makes HOME an empty folder, for caches such as ~/.cache/huggingface.
writableHome: false

# In an elastic job, `helm upgrade --reuse-values --set pods=N` changes it while training goes on.
pods: 2
gpusPerPod: 0
gpuResource: nvidia.com/gpu
# 0 is one for each GPU, or else 1.
workersPerPod: 0
# Also for other devices, as in {limits: {memory: 900Gi, rdma/hca: 1}}.
resources: {}
# The size of /dev/shm, for NCCL and data loaders. It counts as the pod's memory. "" keeps the default, 64 MiB.
sharedMemory: 8Gi

# From SIGTERM to SIGKILL. In an elastic job it must cover the time between two commits.
gracePeriodSeconds: 60

elastic:
  enabled: false
  # With fewer, the job waits for more.
  minWorkers: 1
  # So many of the pods' workers wait, already started, to take over a lost rank.
  spares: 0
  # How many pods may crash, be killed (as for memory), or time out without a launcher, over the job's whole life.
  # Those that are evicted, preempted, lost with their node, or deleted with a grace period do not count.
  backoffLimit: 6
  # How long pods stay on a node that Kubernetes has marked unreachable or not ready.
  lostNodeSeconds: 60
  # Turn it on if you may make Roles. It runs `roundel pod-gc`, which may list, patch and delete the namespace's pods.
  # Without it, a lost node's pods are replaced only when the node is deleted or marked out of service.
  replaceLostPods: false
  # Gives the launcher's pod `volumes` too, for options such as --result-file and --config-file.
  launcherHasVolumes: false
  launcherResources:
    requests: {cpu: 100m, memory: 128Mi}
  # For the launcher: `env`, `envFrom`, and any value from `labels` to the end of this file. It takes the first seven of
  # those from the workers unless they are given here, and none of the others.
  launcher: {}

# The name of a Secret whose entry `key` is a file from `roundel keygen`. With "", the chart makes one.
keySecret: ""

# The launcher serves Prometheus on this port, to anybody who can reach its pod. 0 is off.
metricsPort: 0

# On which each pod listens. With hostNetwork, jobs that are to share a node need different ones.
port: 7117

probes: true
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}

# Of the Jobs, and of their pods.
labels: {}
annotations: {}
podLabels: {}
podAnnotations: {}
# A LocalQueue of Kueue.
queue: ""
serviceAccountName: ""
priorityClassName: ""

# As in a pod's spec.
runtimeClassName: ""
schedulerName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# A node then takes at most one of the job's pods.
hostNetwork: false

# Any other fields of the Job's spec, the pod's spec and the container, such as ttlSecondsAfterFinished,
# topologySpreadConstraints or initContainers, and lifecycle.
extraJobSpec: {}
extraPodSpec: {}
extraContainerSpec: {}
