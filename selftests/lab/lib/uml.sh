# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Builds and boots User-Mode Linux (UML): a kernel that runs as a process, on the
# real CPU. It has no KVM, so no guest, and no network device but its own.
# uml-check has the kernel's checkers, and uml-bench has none.

# Earlier releases of UML have one CPU at most.
UML_VERSION=7.3

uml_source()
{
	local tree=$CACHE/uml-source selected=(VFIO_IOMMU_TYPE1 VHOST_TASK IOMMUFD_DRIVER) stamp

	stamp=$UML_VERSION-$(digest "$LAB"/patches/uml-*.patch <(echo "${selected[*]}"))
	is_current "$tree" "$stamp" && return
	need_packages patch
	say "unpacking Linux $UML_VERSION"
	rm -rf "$tree" "$CACHE"/build-uml-*
	apt_refresh
	with_sources "$(backports_source trixie)" \
		unpack_packages "$tree/deb" "linux-source-$UML_VERSION"
	xz -T0 -dc "$tree/deb/usr/src/linux-source-$UML_VERSION.tar.xz" |
		tar -x -C "$tree" --strip-components=1
	rm -r "$tree/deb"
	add_lab_option "$tree" "${selected[@]}"
	cat "$LAB"/patches/uml-*.patch | patch -s -d "$tree" -p1
	echo "$stamp" >"$tree/stamp"
}

# build_uml NAME DIR
build_uml()
{
	local build=$CACHE/build-$1

	uml_source
	mkdir -p "$build"
	cat "$LAB/configs/uml.config" "$LAB/configs/$1.config" >"$build/lab.config"
	say "building $1 (a few minutes, once)"
	compile_kernel "$2" "$build" linux -C "$CACHE/uml-source" O="$build" ARCH=um
}

# run_uml SECONDS: boots the payload. Its first terminal is the command's.
run_uml()
{
	local kernel=$CACHE/kernel-$HOST_KERNEL pin=()

	# A kernel with one CPU takes turns with its processes, which is three times
	# as fast if no other CPU has to be woken. LAB_CPU counts the allowed ones.
	[ "$HOST_KERNEL" != uml-check ] || pin=(taskset -c "$(/usr/bin/python3 -c "import os
cpus = sorted(os.sched_getaffinity(0))
print(cpus[${LAB_CPU:-0} % len(cpus)])")")
	# UML signals its process group as it halts, so it needs a session of its own.
	# shellcheck disable=SC2086 # a list of words
	setsid -w timeout -k 5 "$1" "${pin[@]}" "$kernel/vmlinuz" mem="${LAB_MEMORY:-2G}" \
		ncpus=2 seccomp=on initrd="$kernel/initrd" uml_dir="$RUN" \
		ubd0rc="$CACHE/rootfs-$HOST_SUITE/root.img" ubd1rc="$kernel/modules.img" \
		ubd2rc="$RUN/payload.img" hostfs="$RUN/out" con=null con0=null,fd:3 con1=null,fd:4 \
		loglevel=5 panic=-1 oops=panic lab_role=uml lab_disk=ubd ${LAB_CMDLINE:-} \
		</dev/null 3> >(cat >"$RUN/out/host.console") 4> >(cat) >"$RUN/out/host.uml" 2>&1 &
	UML_PID=$!
	wait "$UML_PID" || true
	UML_PID=
}

stop_uml()
{
	[ -z "${UML_PID:-}" ] || kill -KILL -- "-$UML_PID" 2>/dev/null || true
}
