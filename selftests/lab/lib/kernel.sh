# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Unpacks Debian's kernels, and builds modules and boot files for them. Each
# ends up in $CACHE/kernel-NAME as vmlinuz, initrd, modules.img and build/.

# depends_on PACKAGE PATTERN: its dependencies whose names match.
depends_on()
{
	apt-cache depends "$1" | awk -v re="$2" '$1 == "Depends:" && $2 ~ re { print $2 }'
}

# kernel_source: the parts of Debian's 6.12 source that the lab uses.
kernel_source()
{
	local dir=$CACHE/source

	is_current "$dir" 1 && return
	say "unpacking the guest driver and checkpatch from linux-source"
	rm -rf "$dir"
	unpack_packages "$dir" linux-source-6.12
	mv "$dir/usr/src/linux-source-6.12.tar.xz" "$dir/linux.tar.xz"
	rm -rf "${dir:?}/usr"
	xz -T0 -dc "$dir/linux.tar.xz" | tar -x -C "$dir" --strip-components=1 --wildcards \
		'*/drivers/infiniband/hw/vmw_pvrdma' '*/scripts/checkpatch.pl' \
		'*/scripts/spelling.txt' '*/scripts/const_structs.checkpatch' \
		'*/scripts/kernel-doc'
	echo 1 >"$dir/stamp"
}

# The packaged headers expect to be under /usr.
relocate_headers()
{
	local tree=$1 link target

	sed -i "s|/usr/src/|$tree/usr/src/|g" "$tree"/usr/src/linux-headers-*/Makefile
	find "$tree/usr/src" -maxdepth 2 -type l | while read -r link; do
		target=$(readlink "$link")
		[ "${target#/}" = "$target" ] || ln -sfn "$tree$target" "$link"
	done
}

# Whether a kernel is User-Mode Linux; see uml.sh.
is_uml()
{
	[[ $1 = uml-* ]]
}

# unpack_headers DIR FLAVOUR
unpack_headers()
{
	local dir=$1 headers

	apt_refresh
	headers=$(depends_on "linux-headers-$2" '^linux-headers-')
	[ -n "$headers" ] || die "apt does not know linux-headers-$2"
	# shellcheck disable=SC2046 # a list of names
	unpack_packages "$dir/tree" "$headers" $(depends_on "$headers" '^linux-(headers|kbuild)-')
	relocate_headers "$dir/tree"
	ln -s "tree/usr/src/$headers" "$dir/build"
}

unpack_kernel()
{
	local dir=$1

	unpack_headers "$dir" "$2"
	unpack_packages "$dir/tree" "$(depends_on "linux-image-$2" '^linux-image-')"
	cp "$dir"/tree/boot/vmlinuz-* "$dir/vmlinuz"
	if [ ! -d "$dir/tree/lib/modules" ]; then
		mkdir -p "$dir/tree/lib"
		mv "$dir/tree/usr/lib/modules" "$dir/tree/lib"
	fi
}

# Debian 12 has no compiler for this kernel, so its tree is a Debian 13 system.
unpack_backport()
{
	local dir=$1 version=$2 release

	release=$(apt-cache pkgnames "linux-image-$version." |
		sed -n 's/^linux-image-\([^-]*-amd64\)$/\1/p' | sort -V | tail -n 1)
	[ -n "$release" ] || die "trixie-backports has no Linux $version"
	echo "$release" >"$dir/release"
	unpack_packages "$dir/image" "linux-"{binary,modules}"-$release"
}

bootstrap_backport()
{
	local dir=$1 release

	mkdir -p "$dir"
	with_sources "$(backports_source trixie)" unpack_backport "$@"
	release=$(cat "$dir/release")
	EXTRA_SOURCE=$(backports_source trixie) bootstrap trixie "$dir/tree" \
		"binutils,make,linux-headers-$release"
	as_root chown -R "$(id -u)" "$dir/tree"
	cp -r "$dir/image/usr/lib/modules" "$dir/tree/usr/lib"
	cp "$(find "$dir/image" -type f -name 'vmlinuz*')" "$dir/vmlinuz"
	rm -rf "$dir/image"
}

# Debian does not build the guest's driver. This is its source, unchanged.
build_guest_driver()
{
	local dir=$1 modules=$2 source=$3

	cp -r "$source/drivers/infiniband/hw/vmw_pvrdma" "$dir"
	quietly vmw_pvrdma make -j"$JOBS" -C "$dir/build" M="$dir/vmw_pvrdma" \
		CONFIG_INFINIBAND_VMWARE_PVRDMA=m CONFIG_DEBUG_INFO_BTF_MODULES= modules
	install -D -m 644 "$dir/vmw_pvrdma/vmw_pvrdma.ko" "$modules/extra/vmw_pvrdma.ko"
}

# Unpacking a module in a VM on an emulated CPU is slow, so do it here.
pack_modules()
{
	local dir=$1 modules=$2

	rm -rf "$modules"/{build,source} "$modules"/kernel/sound \
		"$modules"/kernel/drivers/{gpu,media,iio,usb,staging,comedi,net/wireless}
	find "$modules" -name '*.ko.xz' -print0 | xargs -0 -r -P "$JOBS" -n 100 xz -d
	depmod -b "$dir/tree" "${modules##*/}"
	make_image "$dir/tree/lib/modules" "$dir/modules.img"
}

# An initramfs that mounts the root file system and the modules.
build_initrd()
{
	local dir=$1 modules=$2 root=$1/initramfs module names=(ext4 overlay)

	is_uml "${dir##*/kernel-}" || names=(virtio_pci virtio_blk "${names[@]}")
	rm -rf "$root"
	mkdir -p "$root"/{bin,modules}
	cp /bin/busybox "$root/bin"
	install -m 755 "$LAB/initramfs-init" "$root/init"
	# ext4 loads this by itself, where it still needs it.
	! grep -q crc32c_generic "$modules/modules.dep" || names=(crc32c_generic "${names[@]}")
	modprobe -d "$dir/tree" -S "${modules##*/}" -C /dev/null -a --show-depends "${names[@]}" |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
		cp "$module" "$root/modules"
		echo "${module##*/}" >>"$root/modules/order"
	done
	(cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) >"$dir/initrd"
}

# prepare_kernel NAME: 6.1, 6.12, 7.3, debug, uml-check, uml-bench, or tree-* for KERNEL_TREE.
prepare_kernel()
{
	local dir=$CACHE/kernel-$1 stamp modules

	stamp=$(digest "$LAB/lib/kernel.sh" "$LAB/initramfs-init")
	[[ $1 != @(debug|tree-*) ]] ||
		stamp+=$(digest "$TOP/selftests/config" "$LAB"/configs/{vm,debug}.config \
			"$LAB/lib/debug-kernel.sh")
	! is_uml "$1" || stamp+=$(digest "$LAB"/configs/{uml,"$1"}.config \
		"$LAB"/lib/{uml,debug-kernel}.sh "$LAB"/patches/uml-*.patch)
	is_current "$dir" "$stamp" && return
	kernel_source
	say "preparing kernel $1"
	# Kbuild can miss that a module's objects are of the kernel's old configuration.
	as_root rm -rf --one-file-system "$dir" "$CACHE"/{module,strict_rxe}-"$1"
	case $1 in
	6.1) unpack_kernel "$dir" amd64 ;;
	6.12) unpack_kernel "$dir" 6.12-amd64 ;;
	7.3) bootstrap_backport "$dir" 7.3 ;;
	debug) build_debug_kernel "$dir" ;;
	tree-*) build_tree_kernel "$dir" ;;
	uml-check | uml-bench) build_uml "$1" "$dir" ;;
	*) die "no kernel $1; choose 6.1, 6.12, 7.3, debug, uml-check, uml-bench or a path" ;;
	esac
	modules=$(echo "$dir"/tree/lib/modules/*)
	case $1 in
	6.1)
		unpack_packages "$dir/source" linux-source-6.1
		xz -T0 -dc "$dir"/source/usr/src/linux-source-6.1.tar.xz |
			tar -x -C "$dir/source" --strip-components=1 --wildcards '*/hw/vmw_pvrdma'
		build_guest_driver "$dir" "$modules" "$dir/source"
		rm -rf "$dir/source"
		;;
	6.12) build_guest_driver "$dir" "$modules" "$CACHE/source" ;;
	esac
	# For the module index alone: each run brings a fresh build.
	quietly module build_lab_module "$1"
	install -D -m 644 "$CACHE/module-$1/pvrdma_mdev.ko" "$modules/extra/pvrdma_mdev.ko"
	pack_modules "$dir" "$modules"
	build_initrd "$dir" "$modules"
	rm -rf "${dir:?}/tree/lib/modules"
	echo "$stamp" >"$dir/stamp"
}

# build_module KERNEL DIR [MAKE ARGUMENT...]: builds in DIR, not in the checkout.
build_module()
{
	local kernel=$CACHE/kernel-$1 dir=$2 make=(make -s -j"$JOBS" CONFIG_DEBUG_INFO_BTF_MODULES=)
	local copy=(rsync -a --checksum --no-times --include='*/' --include='*.[ch]'
		--include=Kbuild --exclude='*' "$TOP"/{Kbuild,drivers,include})

	! is_uml "$1" || make+=(ARCH=um)
	shift 2
	mkdir -p "$dir"
	if [ -e "$kernel/build" ]; then
		"${copy[@]}" "$dir"
		"${make[@]}" -C "$kernel/build" M="$dir" "$@" "${MODULE_GOAL:-modules}"
		return
	fi
	"${copy[@]}" "$kernel/tree/${dir##*/}"
	as_root unshare --root="$kernel/tree" --mount-proc --setuid="$(id -u)" "${make[@]}" \
		-C "/usr/src/linux-headers-$(cat "$kernel/release")" M="/${dir##*/}" "$@" modules &&
		cp "$kernel/tree/${dir##*/}/pvrdma_mdev.ko" "$dir"
}

# build_lab_module KERNEL: with the test code and the probes that suit that kernel.
build_lab_module()
{
	local gcov="CFLAGS_MODULE=-fprofile-arcs -ftest-coverage"
	local options=(CONFIG_PVRDMA_MDEV_TEST_HOOKS=y)

	case $1 in
	debug) options+=("$gcov") ;;
	uml-check) options+=("$gcov" KCOV_INSTRUMENT=y CONFIG_PVRDMA_MDEV_KUNIT_TEST=y) ;;
	uml-bench) options=("CFLAGS_MODULE=-include $TOP/selftests/kernel/raw_counters.h") ;;
	esac
	build_module "$1" "$CACHE/module-$1" "${options[@]}" || return
	[ "$1" = uml-bench ] || return 0
	rsync -a "$TOP/selftests/kernel/" "$CACHE/module-$1/null_rdma"
	make -s -C "$CACHE/kernel-$1/build" M="$CACHE/module-$1/null_rdma" ARCH=um modules
}
