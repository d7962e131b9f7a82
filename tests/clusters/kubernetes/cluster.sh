#!/usr/bin/env bash
# A Kubernetes cluster with no route out: the control plane and DNS here, and each node in namespaces of its own. It is
# the first process of new namespaces, in a folder that kubernetes_cluster.py has filled, and lasts until its standard
# input closes.
# usage: cluster.sh NODES IMAGE.tar...
set -euo pipefail
nodes=$(seq "$1")

mount -t tmpfs -o mode=755 run /run
mount --bind hosts /etc/hosts
hostname control
ip link set lo up
ip link add switch up type bridge
ip address add 10.78.0.100/24 dev switch
# There is no kube-proxy, so the API server really has its Service's address.
ip address add 10.96.0.1/32 dev switch

daemon() { "$@" >"$1.log" 2>&1 </dev/null & }
await() { until "$@" >await.log 2>&1 </dev/null; do sleep 0.2; done; }

daemon etcd --data-dir /run/etcd
daemon kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=10.78.0.100 --secure-port=443 \
  --cert-dir=certificates --token-auth-file=tokens --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/24 \
  --service-account-issuer=test --service-account-{key,signing-key}-file=accounts.key \
  --kubelet-preferred-address-types=InternalIP

for number in $nodes; do
  node=node-$number
  ip netns add "$node"
  ip link add "$node" up master switch type veth peer name eth0 netns "$node"
  ip route add "10.79.$number.0/24" via "10.78.0.$number"
  ip -netns "$node" -batch - <<END
link set lo up
link set eth0 up
address add 10.78.0.$number/24 dev eth0
route add 10.96.0.1 via 10.78.0.100
$(for other in $nodes; do ((other == number)) || echo "route add 10.79.$other.0/24 via 10.78.0.$other"; done)
END
  (
    cd "$node"
    while read -r group; do echo "$BASHPID" >"$group/cgroup.procs"; done <cgroups
    exec nsenter --net="/run/netns/$node" unshare --mount --uts --ipc --cgroup --pid --mount-proc --kill-child \
      bash "${BASH_SOURCE[0]%/*}/node.sh" "$node" "10.78.0.$number" "${@:2}"
  ) >"$node.log" 2>&1 </dev/null &
done

await kubectl get --raw /readyz
# A node is taken for lost after 20 s, and not 50.
daemon kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --secure-port=0 \
  --service-account-private-key-file=accounts.key --root-ca-file=certificates/apiserver.crt \
  --flex-volume-plugin-dir="$PWD/plugins" --node-monitor-period=1s --node-monitor-grace-period=20s
daemon kube-scheduler --kubeconfig=kubeconfig --leader-elect=false --secure-port=0
daemon coredns -conf Corefile
for number in $nodes; do await kubectl wait "node/node-$number" --for=condition=Ready; done
await kubectl get serviceaccount/default configmap/kube-root-ca.crt
echo "the cluster is up"
read -r _
