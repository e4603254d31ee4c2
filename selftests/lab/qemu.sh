# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The QEMU that runs host VMs, unpacked from bookworm-backports into the cache.
# Debian 12's own can keep a stale translation of code that another emulated CPU
# patches, which crashes a kernel that flips a static key. Guests do use that one.

backports_source()
{
	apt_sources bookworm | awk '$3 == "bookworm" { print $1, $2, "bookworm-backports", $4 }'
}

prepare_qemu()
{
	local dir=$CACHE/qemu apt deb

	is_current "$dir" 1 && return
	say "unpacking QEMU"
	rm -rf "$dir"
	mkdir -p "$dir"/apt/{lists,archives}/partial
	apt_refresh
	{ apt_sources bookworm; backports_source; } >"$dir/apt/sources.list"
	apt=(apt-get -o "Dir::Etc::sourcelist=$dir/apt/sources.list" -o Dir::Etc::sourceparts=-
		-o "Dir::State::lists=$dir/apt/lists" -o "Dir::Cache=$dir/apt"
		-o Debug::NoLocking=1 -o Acquire::Check-Valid-Until=false)
	quietly qemu-update "${apt[@]}" update
	quietly qemu-download "${apt[@]}" install -y --download-only --no-install-recommends \
		--reinstall {qemu-system-{x86,common,data},seabios}/bookworm-backports
	for deb in "$dir"/apt/archives/*.deb; do
		dpkg-deb -x "$deb" "$dir"
	done
	rm -rf "$dir/apt"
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
