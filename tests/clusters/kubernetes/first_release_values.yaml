# Every value of the chart's first release. They must go on working.
image: registry.example/train:1
imagePullPolicy: IfNotPresent
imagePullSecrets: [{name: registry}]
command: [python, train.py, --steps, 3000000]
workingDir: /data
options: [--checkpoint-dir, /data/run7]
env: [{name: NCCL_DEBUG, value: INFO}]
volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
volumeMounts: [{name: data, mountPath: /data}]
pods: 6
gpusPerPod: 8
gpuResource: amd.com/gpu
workersPerPod: 4
resources: {limits: {memory: 900Gi}}
sharedMemory: 8Gi
gracePeriodSeconds: 90
elastic:
  enabled: true
  minWorkers: 16
  backoffLimit: 3
  launcherHasVolumes: true
  launcherResources:
    requests: {cpu: 1, memory: 128Mi}
keySecret: mine
metricsPort: 9400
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
nodeSelector: {pool: gpus}
tolerations: [{key: gpus, operator: Exists}]
affinity:
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname}]
