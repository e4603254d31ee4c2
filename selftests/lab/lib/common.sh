# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Settings and helpers shared by the scripts that build and boot the lab.
# shellcheck disable=SC2034 # the variables are for those scripts

LAB=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TOP=$(cd "$LAB/../.." && pwd)
CACHE=${LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/pvrdma_mdev}
HOST_KERNEL=${HOST_KERNEL:-6.12}
if [[ $HOST_KERNEL = /* ]]; then
	KERNEL_TREE=$HOST_KERNEL
	HOST_KERNEL=tree-$(sha256sum <<<"$KERNEL_TREE" | cut -c 1-8)
fi
GUEST_KERNEL=${GUEST_KERNEL:-6.12}
HOST_SUITE=${HOST_SUITE:-bookworm}
JOBS=$(nproc)
BUILD_PACKAGES=(busybox-static cpio e2fsprogs gcc gcc-12 kmod libc6-dev libelf1 make python3
	rsync xz-utils)
PATH=$PATH:/usr/sbin:/sbin

say()
{
	printf 'lab: %s\n' "$*" >&2
}

die()
{
	say "$@"
	exit 1
}

as_root()
{
	if [ "$(id -u)" = 0 ]; then
		"$@"
	else
		sudo "$@"
	fi
}

# quietly NAME COMMAND...: show the command's output only if it fails.
quietly()
{
	local log=$CACHE/log/$1.log

	shift
	mkdir -p "$CACHE/log"
	if ! "$@" >"$log" 2>&1; then
		tail -n 40 "$log" >&2
		die "failed; the full output is in $log"
	fi
}

apt_refresh()
{
	[ -n "${APT_FRESH:-}" ] || quietly apt-update as_root apt-get update
	APT_FRESH=1
}

# with_sources LINES COMMAND...: the command's apt sees those sources alone,
# and this machine's own lists stay as they are.
with_sources()
{
	local dir APT_CONFIG APT_FRESH=1

	dir=$(mktemp -d "$CACHE/apt.XXXXXX")
	mkdir -p "$dir"/{lists,archives}/partial
	echo "$1" >"$dir/sources.list"
	shift
	cat >"$dir/config" <<-EOF
		Dir::Etc::sourcelist "$dir/sources.list";
		Dir::Etc::sourceparts "-";
		Dir::State::lists "$dir/lists";
		Dir::Cache "$dir";
		Debug::NoLocking "true";
		Acquire::Check-Valid-Until "false";
		APT::Architecture "${APT_ARCH:-amd64}";
		APT::Architectures { "${APT_ARCH:-amd64}"; };
	EOF
	export APT_CONFIG=$dir/config
	quietly apt-update apt-get update
	"$@"
	rm -rf "$dir"
}

# need_packages NAME...: install those that this machine lacks.
need_packages()
{
	local name missing=()

	for name; do
		[ "$(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null)" = installed ] ||
			missing+=("$name")
	done
	[ "${#missing[@]}" -gt 0 ] || return 0
	say "installing ${missing[*]}"
	apt_refresh
	quietly apt-install as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get install -y --no-install-recommends "${missing[@]}"
}

# unpack_packages DIR NAME...: unpack without installing, so that no
# maintainer script touches this machine's boot set-up.
unpack_packages()
{
	local dir=$1 debs deb

	shift
	apt_refresh
	mkdir -p "$dir"
	debs=$(mktemp -d "$CACHE/debs.XXXXXX")
	(cd "$debs" && quietly apt-download apt-get download "$@")
	for deb in "$debs"/*.deb; do
		dpkg-deb -x "$deb" "$dir"
	done
	rm -rf "$debs"
}

# is_current DIR STAMP: whether DIR was completed from the same inputs.
is_current()
{
	[ "$(cat "$1/stamp" 2>/dev/null)" = "$2" ]
}

digest()
{
	cat "$@" | sha256sum | cut -c 1-16
}

# Two labs can run at once, but only one may build in the cache.
lock_cache()
{
	mkdir -p "$CACHE"
	exec 9>"$CACHE/lock"
	flock 9
}

unlock_cache()
{
	exec 9>&-
}

# run_checks KIND NAME...: prints a TAP line for each. A check is the function
# of that name, or $CHECK with the name as its argument. set -e does not apply.
run_checks()
{
	local kind=$1 check number=0 failed=0

	shift
	echo "1..$#"
	for check; do
		number=$((number + 1))
		if ${CHECK:-} "$check" 2>&1 | sed 's/^/# /'; then
			echo "# ok $number ${kind}_$check"
		else
			echo "# not ok $number ${kind}_$check"
			failed=1
		fi
	done
	return "$failed"
}
