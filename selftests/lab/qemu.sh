# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The QEMU that runs host VMs, unpacked from bookworm-backports into the cache.
# Debian 12's own can keep a stale translation of code that another emulated CPU
# patches, which crashes a kernel that flips a static key. Guests do use that one.

download_qemu()
{
	local deb

	quietly qemu-download apt-get install -y --download-only --no-install-recommends \
		--reinstall {qemu-system-{x86,common,data},seabios}/bookworm-backports
	for deb in "${APT_CONFIG%/*}"/archives/*.deb; do
		dpkg-deb -x "$deb" "$1"
	done
}

# overwrite FILE OFFSET BYTES
overwrite()
{
	printf %b "$3" | dd of="$1" bs=1 seek=$(($2)) conv=notrunc status=none
}

# Corrects three faults in the emulation of SVM, in the one build whose code is known:
# 1:10.0.2+ds-2+deb13u1~bpo12+1. Building QEMU would double the set-up's time.
correct_svm()
{
	if [ "$(digest "$1")" != e8f995668153f7c1 ]; then
		say "this build of QEMU is not known; VMs may crash or hang at times"
		return
	fi
	# helper_vmrun() delivers an injected interrupt and also stores it in
	# exception_index, so the CPU's next kick delivers it again. Drop the store.
	overwrite "$1" 0x7c4f24 '\x66\x0f\x1f\x44\x00\x00'
	# do_interrupt_all() clears only the valid bit of EVENTINJ. Linux 7.3 takes the
	# other bits for an event in progress, and stops the guest. Clear them all.
	overwrite "$1" 0x82e37f '\x00\x00\x00\x00'
	# Each FXRSTOR on any CPU calls cpu_clear_ignne(), which rewrites the first CPU's
	# hflags2 with no lock. That word also holds SVM's state: if an STGI is undone, the
	# CPU never takes an interrupt again. Linux does not use IGNNE, so return at once.
	overwrite "$1" 0x7c37e0 '\xc3'
}

prepare_qemu()
{
	local dir=$CACHE/qemu

	is_current "$dir" 3 && return
	say "unpacking QEMU"
	rm -rf "$dir"
	apt_refresh
	with_sources "$(apt_sources bookworm; backports_source bookworm)" download_qemu "$dir"
	correct_svm "$dir/usr/bin/qemu-system-x86_64"
	echo 3 >"$dir/stamp"
}

# Sets VM to the start of a command line.
qemu_command()
{
	local dir=$CACHE/qemu

	# shellcheck disable=SC2034 # for vm.sh
	VM=(env "LD_LIBRARY_PATH=$dir/usr/lib/x86_64-linux-gnu:$dir/lib/x86_64-linux-gnu"
		"$dir/usr/bin/qemu-system-x86_64" -L "$dir/usr/share/qemu" -L "$dir/usr/share/seabios")
}
