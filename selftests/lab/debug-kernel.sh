# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Builds a small kernel with KASAN, lockdep and the rest from Debian's source.

# No option that has a prompt selects these two without a whole GPU driver.
add_lab_option()
{
	cat >>"$1/drivers/vfio/Kconfig" <<-EOF

		config PVRDMA_LAB
		 tristate "What pvrdma_mdev needs"
		 select VFIO_MDEV
		 select KVM_EXTERNAL_WRITE_TRACKING
	EOF
}

compile_debug_kernel()
{
	local tree=$CACHE/debug-source

	need_packages bc bison flex libelf-dev
	if ! is_current "$tree" 1; then
		rm -rf "$tree"
		mkdir "$tree"
		xz -T0 -dc "$CACHE/source/linux.tar.xz" | tar -x -C "$tree" --strip-components=1
		add_lab_option "$tree"
		echo 1 >"$tree/stamp"
	fi
	say "building the debug kernel (about 20 minutes on 2 cores, once)"
	cat "$TOP/selftests/config" "$LAB/debug.config" >"$tree/lab.config"
	quietly debug-config make -C "$tree" KCONFIG_ALLCONFIG=lab.config allnoconfig
	if grep '^CONFIG' "$tree/lab.config" | grep -vxFf "$tree/.config" >&2; then
		die "the debug kernel lacks those options"
	fi
	quietly debug-kernel make -C "$tree" -j"$JOBS" bzImage modules
}

build_debug_kernel()
{
	local dir=$1 tree=$CACHE/debug-source

	compile_debug_kernel
	mkdir -p "$dir"
	quietly debug-install make -C "$tree" INSTALL_MOD_PATH="$dir/tree" modules_install
	cp "$tree/arch/x86/boot/bzImage" "$dir/vmlinuz"
	ln -s "$tree" "$dir/build"
}
