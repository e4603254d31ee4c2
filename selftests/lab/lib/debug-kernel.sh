# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Builds small kernels from source: Debian's with KASAN, lockdep and the rest, or any other.

# add_lab_option TREE SYMBOL...: an option that selects those symbols and what the module
# needs. They have no prompt, and what else selects them is as large as a GPU driver.
add_lab_option()
{
	{
		printf '\nconfig PVRDMA_LAB\n tristate "What pvrdma_mdev needs"\n'
		printf ' select %s\n' VFIO_MDEV CRYPTO_LIB_UTILS "${@:2}"
	} >>"$1/drivers/vfio/Kconfig"
}

# compile_kernel DIR BUILD IMAGE MAKE-ARGUMENT...: builds what BUILD/lab.config
# asks for, and installs it in DIR. IMAGE is the kernel's path in BUILD.
compile_kernel()
{
	local dir=$1 build=$2 image=$3

	shift 3
	need_packages bc bison flex libelf-dev
	quietly kernel-config make "$@" KCONFIG_ALLCONFIG="$build/lab.config" allnoconfig
	if grep '^CONFIG' "$build/lab.config" | grep -vxFf "$build/.config" >&2; then
		say "the kernel lacks those options"
		[ -n "${MAY_LACK_OPTIONS:-}" ] || exit 1
	fi
	quietly kernel make "$@" -j"$JOBS" "${image##*/}" modules
	mkdir -p "$dir"
	quietly kernel-install make "$@" INSTALL_MOD_PATH="$dir/tree" modules_install
	cp -L "$build/$image" "$dir/vmlinuz"
	ln -s "$build" "$dir/build"
}

build_debug_kernel()
{
	local tree=$CACHE/debug-source

	if ! is_current "$tree" 2; then
		rm -rf "$tree"
		mkdir "$tree"
		xz -T0 -dc "$CACHE/source/linux.tar.xz" | tar -x -C "$tree" --strip-components=1
		add_lab_option "$tree" KVM_EXTERNAL_WRITE_TRACKING IOMMUFD_DRIVER
		echo 2 >"$tree/stamp"
	fi
	say "building the debug kernel (about 20 minutes on 2 cores, once)"
	cat "$TOP/selftests/config" "$LAB"/configs/{vm,debug}.config >"$tree/lab.config"
	compile_kernel "$1" "$tree" arch/x86/boot/bzImage -C "$tree"
}

# build_tree_kernel DIR: from a copy of KERNEL_TREE. An older kernel may lack some of our options.
build_tree_kernel()
{
	local tree=$CACHE/source-${1##*/kernel-}

	mkdir -p "$tree"
	rsync -a --exclude=.git "$KERNEL_TREE/" "$tree"
	add_lab_option "$tree" KVM_EXTERNAL_WRITE_TRACKING IOMMUFD_DRIVER
	say "building the kernel of $KERNEL_TREE (about 10 minutes on 2 cores, once)"
	cat "$TOP/selftests/config" "$LAB/configs/vm.config" >"$tree/lab.config"
	MAY_LACK_OPTIONS=1 compile_kernel "$1" "$tree" arch/x86/boot/bzImage -C "$tree"
}
