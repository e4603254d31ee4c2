# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Builds the root file system image that host VMs and guests boot.

# This machine's own Debian mirrors, as lines for mmdebstrap.
apt_sources()
{
	local suite=$1

	# shellcheck disable=SC2016 # apt expands these
	apt-get indextargets --format '$(ORIGIN) $(REPO_URI) $(CODENAME)' |
		awk -v suite="$suite" '$1 == "Debian" && sub(/^bookworm/, suite, $3) {
			print "deb", $2, $3, "main"
		}' | sort -u
}

backports_source()
{
	apt_sources "$1" | awk -v suite="$1" '$3 == suite { print $1, $2, suite "-backports", $4 }'
}

# make_image TREE IMAGE: an ext4 image of TREE with some room to write in.
make_image()
{
	local size

	size=$(as_root du -sm "$1" | cut -f 1)
	rm -f "$2"
	truncate -s "$((size * 5 / 4 + 600))M" "$2"
	quietly mke2fs as_root mke2fs -q -t ext4 -O ^has_journal -d "$1" "$2"
}

# bootstrap SUITE TREE PACKAGES [MMDEBSTRAP OPTION...]
bootstrap()
{
	local suite=$1 tree=$2 packages=$3 sources

	shift 3
	apt_refresh
	mapfile -t sources < <(apt_sources "$suite")
	[ "${#sources[@]}" -gt 0 ] || die "apt has no Debian 12 mirror"
	as_root rm -rf --one-file-system "$tree"
	quietly "mmdebstrap-$suite" as_root mmdebstrap --variant=apt \
		--include="$packages" \
		--aptopt='Acquire::Check-Valid-Until "false"' \
		--dpkgopt='path-exclude=/usr/share/locale/*' \
		"$@" "$suite" "$tree" "${sources[@]}" ${EXTRA_SOURCE:+"$EXTRA_SOURCE"}
}

package_list()
{
	grep -hv '^#' "$@" | paste -s -d ,
}

build_rootfs()
{
	local suite=$1 dir=$CACHE/rootfs-$1 lists=("$LAB/configs/packages.list") stamp

	[ ! -e "$LAB/configs/$suite.list" ] || lists+=("$LAB/configs/$suite.list")
	stamp=$(digest "${lists[@]}" "$LAB/lib/rootfs.sh")
	is_current "$dir" "$stamp" && return
	say "building a Debian $suite root file system (a few minutes, once)"
	mkdir -p "$dir"
	bootstrap "$suite" "$dir/tree" "$(package_list "${lists[@]}")"
	# Debian compresses some of rdma-core's test modules.
	as_root find "$dir/tree/usr/share/doc/rdma-core/tests" -name '*.gz' \
		-exec gunzip {} +
	quietly compileall as_root chroot "$dir/tree" \
		python3 -m compileall -q /usr/share/doc/rdma-core/tests /usr/lib/python3.1{1,3}
	make_image "$dir/tree" "$dir/root.img"
	as_root rm -rf --one-file-system "$dir/tree"
	echo "$stamp" >"$dir/stamp"
}
