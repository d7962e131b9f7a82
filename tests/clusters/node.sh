#!/usr/bin/env bash
# A Kubernetes cluster of one node, with no route out. It is the first process of new namespaces, in a folder that
# kubernetes_node.py has filled, and lasts until its standard input closes.
# usage: node.sh ADDRESS IMAGE.tar...
set -euo pipefail
address=$1

# Nothing may reach the machine's own folders, cgroups or kernel settings.
for folder in /var/lib /var/log /var/cache /etc/cni; do
  mkdir -p "private$folder"
  mount --bind "private$folder" "$folder"
done
mount -t tmpfs -o mode=755 run /run
mount -t tmpfs shm /dev/shm
mount --bind hosts /etc/hosts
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
(cd sysctl && find . -type f -exec mount --bind {} /proc/sys/{} \;)
mount --make-rshared /

hostname node
ip link set lo up
ip link add eth0 up type bridge
ip address add "$address/24" dev eth0

daemon() { "$@" >"$1.log" 2>&1 </dev/null & }
await() { until "$@" >await.log 2>&1 </dev/null; do sleep 0.2; done; }

daemon etcd --data-dir /run/etcd
daemon kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address="$address" --cert-dir=certificates \
  --token-auth-file=tokens --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/24 \
  --service-account-issuer=test --service-account-{key,signing-key}-file=accounts.key \
  --kubelet-preferred-address-types=InternalIP
daemon containerd --config containerd.toml
await ctr version
for image in "${@:2}"; do ctr --namespace k8s.io images import "$image"; done

await kubectl get --raw /readyz
daemon kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --secure-port=0 \
  --service-account-private-key-file=accounts.key --root-ca-file=certificates/apiserver.crt \
  --flex-volume-plugin-dir="$PWD/plugins"
daemon kube-scheduler --kubeconfig=kubeconfig --leader-elect=false --secure-port=0
daemon kubelet --kubeconfig=kubeconfig --config=kubelet.json --node-ip="$address"
daemon coredns -conf Corefile
await kubectl wait node/node --for=condition=Ready
await kubectl get serviceaccount/default configmap/kube-root-ca.crt
echo "the node is up"
read -r _
