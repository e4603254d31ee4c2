# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# An administrator's script, written for release 0.1.0 and never to be changed.
# $1 is an RDMA device on a bridge in 192.168.77.0/24.
set -eux

qemu=$(pvrdmactl create --parent "$1" --address 192.168.77.61 --address fd77::61 \
	--limit qp=100 --limit pinned_bytes=2G --doorbell poll --mac 52:54:00:00:00:61 --transient)
uuid=${qemu##*/}
tap=${qemu#*ifname=}
tap=${tap%%,*}
sysfs=/sys/bus/mdev/devices/$uuid
[ "$uuid" = "$(python3 -c "import uuid
print(uuid.uuid5(uuid.NAMESPACE_URL, '$1 192.168.77.61'))")" ]
[ "$qemu" = "-netdev tap,id=rdmanet,ifname=$tap,script=no,downscript=no \
-device vmxnet3,netdev=rdmanet,mac=52:54:00:00:00:61,addr=10.0,multifunction=on \
-device vfio-pci,addr=10.1,sysfsdev=$sysfs" ]
[ -e "/sys/class/net/$tap/master" ]
[ "$(cat "$sysfs"/{addresses,max_qp,doorbell,doorbell_active} | xargs)" = \
	"192.168.77.61 fd77::61 100 poll none" ]
[ "$(pvrdmactl list | awk 'NR > 1 { print $1, $2, $3, $4, $5 }')" = \
	"$uuid $1 no poll 192.168.77.61,fd77::61" ]
[ "$(pvrdmactl show 192.168.77.61 | awk '$1 == "max_pinned_bytes" { print $2 }')" = 2147483648 ]
pvrdmactl stat --prometheus | grep -qxF "pvrdma_mdev_tx_len_total{uuid=\"$uuid\"} 0"
[ "$(head -n 1 "/sys/kernel/debug/pvrdma_mdev/$uuid/stats")" = "tx 0" ]
[ -z "$(pvrdmactl network --dry-run)" ]
[ "$(pvrdmactl doctor)" = "no problems found" ]
pvrdmactl remove fd77::61
[ "$(pvrdmactl list)" = "no devices" ]
