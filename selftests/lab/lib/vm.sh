# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Boots the host VMs. They have no link to any network but each other.

WARNINGS='WARNING:|BUG:|Oops|Call Trace:|Kernel panic|UBSAN:|detected stall|blocked for more than'

# The host VM must run guests, so KVM is of use only if it nests.
accelerator()
{
	if [ -w /dev/kvm ] && grep -qsx '[Y1]' /sys/module/kvm_{intel,amd}/parameters/nested; then
		echo "-accel kvm -cpu host"
	else
		# Emulated XSAVE makes a nested guest warn, and LA57 and ERMS only cost
		# time. Linux 6.1 crashes if AVX or FSRM is left on without them.
		echo "-accel tcg,thread=multi -cpu max,xsave=off,avx=off,avx2=off,la57=off,erms=off,fsrm=off"
	fi
}

disk()
{
	VM+=(-drive "file=${1//,/,,},format=raw,if=virtio,readonly=on")
}

# vm_arguments ROLE: sets VM to a QEMU command line.
vm_arguments()
{
	local kernel=$CACHE/kernel-$HOST_KERNEL boot=$CACHE/kernel-$HOST_KERNEL root=

	if [[ $1 = host && -n ${LAB_DISK:-} ]]; then
		boot=$CACHE/system/$HOST_KERNEL root="root=/dev/vda rw"
	fi
	qemu_command
	# shellcheck disable=SC2207 # plain words
	VM+=(-nodefaults -display none -no-reboot -M q35 $(accelerator)
		-smp 2 -m "${LAB_MEMORY:-5G}" -kernel "$boot/vmlinuz" -initrd "$boot/initrd"
		-append "console=ttyS0 loglevel=5 panic=-1 oops=panic mitigations=off
			net.ifnames=0 tsc=reliable lab_role=$1 $root ${LAB_CMDLINE:-}"
		-serial "file:$RUN/out/$1.console" -device virtio-rng-pci
		-virtfs "local,path=${RUN//,/,,}/out,mount_tag=out,security_model=none")
	if [ -n "$root" ]; then
		VM+=(-drive "file=${LAB_DISK//,/,,},format=raw,if=virtio,cache=unsafe")
	else
		disk "$CACHE/rootfs-$HOST_SUITE/root.img"
	fi
	disk "$kernel/modules.img"
	disk "$RUN/payload.img"
	disk "$CACHE/kernel-$GUEST_KERNEL/modules.img"
	disk "$CACHE/rootfs-bookworm/root.img"
	[ -z "$root" ] || disk "$LAB_DISK.guest"
}

# link_hosts ROLE: a control link and a wire between the two hosts.
link_hosts()
{
	local server=off host=1 link

	[ "$1" = host ] || server=on host=2
	for link in 0 1; do
		VM+=(-netdev "stream,id=n$link,server=$server,addr.type=unix,addr.path=$RUN/link$link"
			-device "virtio-net-pci,netdev=n$link,romfile=,mac=52:54:00:78:0$link:0$host")
	done
}

start_peer()
{
	vm_arguments peer
	link_hosts peer
	timeout "$1" "${VM[@]}" </dev/null >"$RUN/out/peer.qemu" 2>&1 &
	PEER_PID=$!
	until [ -S "$RUN/link1" ]; do
		kill -0 "$PEER_PID" || die "the second host did not start: $(cat "$RUN/out/peer.qemu")"
		sleep 0.1
	done
}

stop_peer()
{
	[ -z "${PEER_PID:-}" ] || kill "$PEER_PID" 2>/dev/null || true
	PEER_PID=
}

# boot_host SECONDS: runs the payload's command.
boot_host()
{
	vm_arguments host
	[ -z "${PEER_PID:-}" ] || link_hosts host
	timeout --foreground "$1" "${VM[@]}" -device virtio-serial-pci \
		-chardev "stdio,id=io,signal=${LAB_SIGNALS:-on}" -device virtconsole,chardev=io || true
	stop_peer
}

# host_status SECONDS: the status of the command that a host has run within that limit.
host_status()
{
	local status

	if grep -Eqs "$WARNINGS" "$RUN"/out/{host,peer}.console; then
		grep -Ehs -m 1 -A 45 "$WARNINGS" "$RUN"/out/{host,peer}.console >&2
		say "a host's kernel logged a warning"
		return 1
	fi
	if ! status=$(cat "$RUN/out/status" 2>/dev/null); then
		tail -n 20 "$RUN/out/host.console" >&2
		say "the host VM gave no result: it reset, or ran for its limit of $1 seconds"
		return 1
	fi
	return "$status"
}
