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

prepare_qemu()
{
	local dir=$CACHE/qemu

	is_current "$dir" 1 && return
	say "unpacking QEMU"
	rm -rf "$dir"
	apt_refresh
	with_sources "$(apt_sources bookworm; backports_source bookworm)" download_qemu "$dir"
	echo 1 >"$dir/stamp"
}

# Sets VM to the start of a command line.
qemu_command()
{
	local dir=$CACHE/qemu

	# shellcheck disable=SC2034 # for vm.sh
	VM=(env "LD_LIBRARY_PATH=$dir/usr/lib/x86_64-linux-gnu:$dir/lib/x86_64-linux-gnu"
		"$dir/usr/bin/qemu-system-x86_64" -L "$dir/usr/share/qemu" -L "$dir/usr/share/seabios")
}
