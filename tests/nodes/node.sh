#!/bin/bash
# The first process of a node, in namespaces of its own: node.sh NAME ROOT CLUSTER_FOLDER CACHE PROGRAMS
# It moves into a root file system of its own, so that nothing on the node can write the machine's files.
set -eu
name=$1 lower=$2 folder=$3 cache=$4 programs=$5
hostname "$name"
mount -t tmpfs tmpfs /run
mkdir /run/{upper,work,root,sysctls}
mount -t overlay overlay -o "lowerdir=$lower,upperdir=/run/upper,workdir=/run/work" /run/root
cd /run/root

for each in dev run tmp var/log; do mount -t tmpfs tmpfs $each; done
mkdir "$folder/$name/images-and-pods"
mount --bind "$folder/$name/images-and-pods" var/lib
mkdir -p "./$folder" "./$cache" old
mount --bind "$folder" "./$folder"
mount --bind -o ro "$cache" "./$cache"
for each in null zero random urandom kmsg; do touch dev/$each; mount --bind /dev/$each dev/$each; done
cp -r "$folder/$name/etc/." etc

# The machine's settings are read-only here. Those of the network belong to this namespace.
mount -t proc proc proc
mount --bind proc/sys/net proc/sys/net
mount --rbind proc/sys proc/sys
mount -o remount,bind,ro proc/sys
mount -t sysfs -o ro sysfs sys
echo 1 >proc/sys/net/ipv4/ip_forward
# The kubelet insists on these values. It is shown files that have them.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  shown=/run/sysctls/${setting//\//-}
  echo "${setting#*=}" >"$shown"
  mount --bind "$shown" "proc/sys/${setting%=*}"
done

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  mount -t cgroup2 cgroup2 sys/fs/cgroup
  mkdir sys/fs/cgroup/node
  for pid in $(<sys/fs/cgroup/cgroup.procs); do echo "$pid" >sys/fs/cgroup/node/cgroup.procs || true; done
else
  mount -t tmpfs tmpfs sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    [ "$controllers" ] || continue
    mkdir "sys/fs/cgroup/${controllers#name=}"
    mount -t cgroup -o "$controllers" cgroup "sys/fs/cgroup/${controllers#name=}"
  done </proc/self/cgroup
fi

pivot_root . old
hash -r
umount --lazy /old
mount --make-rshared /
cd "$folder/$name"
containerd >containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
"$programs/kubelet" --config /etc/kubelet.yaml --kubeconfig /etc/kubelet.kubeconfig \
  --node-labels "$(</etc/node-labels)" --node-ip "$(</etc/node-ip)" >kubelet.log 2>&1 &
# As its DaemonSet would, start kube-proxy again: it can exit while the node is being registered.
until "$programs/kube-proxy" --config /etc/kube-proxy.yaml; do sleep 1; done >kube-proxy.log 2>&1 &
wait -n
