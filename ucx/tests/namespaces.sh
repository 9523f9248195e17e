#!/usr/bin/env bash
# Runs a test program in one network namespace and its peers in another, with only a cable between them. Both are made
# inside a third that has its own mounts, so nothing of them is seen outside or left behind. The peers also get
# an IPC namespace of their own, so that UCX takes them for another machine.
set -euo pipefail

if [[ ${1:-} != --inside ]]; then
  ((EUID == 0)) || { echo "Only root can make network namespaces." && exit 77; }
  exec unshare --net --mount "$0" --inside "$@"
fi
shift

PATH=$PATH:/usr/sbin:/sbin
mount -t tmpfs none /run
ip netns add near
ip netns add far
ip link add cable netns near type veth peer name cable netns far
ip -netns near address add 192.0.2.1/24 dev cable
ip -netns far address add 192.0.2.2/24 dev cable
ip -netns near link set lo up
ip -netns near link set cable up
ip -netns far link set cable up
# UCX takes only devices that are running, which the kernel notes up to a second later.
for side in near far; do
  until [[ $(ip -netns $side link show cable) == *"state UP"* ]]; do sleep 0.1; done
done
DLFERRY_TEST_HOST=192.0.2.1 DLFERRY_TEST_PEER_NAMESPACE=far exec ip netns exec near "$@"
