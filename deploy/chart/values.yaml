# Yours, made FROM that of deploy/Dockerfile.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# What each worker runs. Every word arrives as it is written: Kubernetes expands no $(NAME) in it.
command: []
workingDir: ""
# More options of `roundel pod`, such as [--checkpoint-dir, /data/run7].
options: []
# As in a container's spec. They go to the workers' pods, and not to an elastic job's launcher.
env: []
volumes: []
volumeMounts: []

# In an elastic job, `helm upgrade --reuse-values --set pods=N` changes it while training goes on.
pods: 2
gpusPerPod: 0
gpuResource: nvidia.com/gpu
# 0 is one for each GPU, or else 1.
workersPerPod: 0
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
  # How many pods may crash, or time out without a launcher. Those that are deleted, evicted or killed do not count.
  backoffLimit: 6
  # Gives the launcher's pod `volumes` too, for options such as --result-file and --config-file.
  launcherHasVolumes: false
  launcherResources:
    requests: {cpu: 100m, memory: 128Mi}

# The name of a Secret whose entry `key` is a file from `roundel keygen`. With "", the chart makes one.
keySecret: ""

# The launcher serves Prometheus on this port, to anybody who can reach its pod. 0 is off.
metricsPort: 0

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

# For the workers' pods.
nodeSelector: {}
tolerations: []
affinity: {}
