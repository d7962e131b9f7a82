#!/usr/bin/env bash
# A node of cluster.sh. It is the first process of new namespaces, in the node's own folder.
# usage: node.sh NAME ADDRESS IMAGE.tar...
set -euo pipefail

# Nothing may reach the machine's own folders, cgroups or kernel settings.
for folder in /var/lib /var/log /var/cache /etc/cni; do
  mkdir -p "private$folder"
  mount --bind "private$folder" "$folder"
done
mount -t tmpfs -o mode=755 run /run
mount -t tmpfs shm /dev/shm
umount --lazy /sys
mount -t sysfs sys /sys
mount -t tmpfs -o mode=755 cgroups /sys/fs/cgroup
while IFS=: read -r _ controllers _; do
  case $controllers in
    '') mount --mkdir -t cgroup2 unified /sys/fs/cgroup/unified ;;
    name=*) mount --mkdir -t cgroup -o "none,$controllers" named "/sys/fs/cgroup/${controllers#name=}" ;;
    *) mount --mkdir -t cgroup -o "$controllers" cgroup "/sys/fs/cgroup/$controllers" ;;
  esac
done </proc/self/cgroup
(cd ../sysctl && find . -type f -exec mount --bind {} /proc/sys/{} \;)
mount --make-rshared /
hostname "$1"

await() { until "$@" >await.log 2>&1; do sleep 0.2; done; }

containerd --config ../containerd.toml >containerd.log 2>&1 &
await ctr version
for image in "${@:3}"; do ctr --namespace k8s.io images import "$image"; done
await kubectl get --raw /readyz
kubelet --kubeconfig=../kubeconfig --config=../kubelet.json --node-ip="$2" >kubelet.log 2>&1
