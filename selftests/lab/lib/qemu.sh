# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The QEMU that runs host VMs: bookworm-backports' source, with the patches in
# patches/qemu/, which correct its emulation. Debian 12's own can also keep a stale
# translation of code that another emulated CPU patches, which crashes a kernel
# that flips a static key. Guests do run under that one, unchanged.

# download_qemu DIR: the source, its firmware, and the build tools that Debian 12 lacks.
download_qemu()
{
	(cd "$1" && quietly qemu-source apt-get source --download-only --tar-only qemu)
	tar -xf "$1"/qemu_*.orig.tar.xz -C "$1/source" --strip-components=1
	rm "$1"/qemu_*
	unpack_packages "$1" qemu-system-data seabios meson python3-pycotap
}

compile_qemu()
{
	local dir=$1 file

	cd "$dir/source" || return
	for file in "$LAB"/patches/qemu/*.patch; do
		patch -p1 <"$file" || return
	done
	cp "$LAB/patches/qemu/devices.mak" configs/devices/x86_64-softmmu/lab.mak
	# Debian's tarball lacks the firmware that this file names.
	echo 'roms = []' >pc-bios/meson.build
	export PYTHONPATH=$dir/usr/lib/python3/dist-packages
	./configure --python=/usr/bin/python3 --target-list=x86_64-softmmu --disable-download \
		--without-default-features --without-default-devices --with-devices-x86_64=lab \
		--enable-kvm --enable-tcg --enable-virtfs --enable-attr --disable-debug-info \
		--disable-install-blobs --disable-werror --disable-qom-cast-debug &&
		ninja -C build -j"$JOBS" qemu-system-x86_64 &&
		cp build/qemu-system-x86_64 "$dir"
}

prepare_qemu()
{
	local dir=$CACHE/qemu stamp source

	stamp=$(digest "$LAB/lib/qemu.sh" "$LAB"/patches/qemu/*)
	is_current "$dir" "$stamp" && return
	need_packages dpkg-dev libattr1-dev libglib2.0-dev ninja-build patch pkg-config \
		python3-venv zlib1g-dev
	say "building QEMU (a few minutes, once)"
	rm -rf "$dir"
	mkdir -p "$dir/source"
	apt_refresh
	source=$(backports_source bookworm)
	with_sources "$source"$'\n'"${source//deb /deb-src }" download_qemu "$dir"
	(quietly qemu compile_qemu "$dir")
	rm -rf "$dir/source"
	echo "$stamp" >"$dir/stamp"
}

# Sets VM to the start of a command line.
qemu_command()
{
	local dir=$CACHE/qemu

	# shellcheck disable=SC2034 # for vm.sh
	VM=("$dir/qemu-system-x86_64" -L "$dir/usr/share/qemu" -L "$dir/usr/share/seabios")
}
