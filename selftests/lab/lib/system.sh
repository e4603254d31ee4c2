# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The host VM as an ordinary Debian 12 system, with systemd, udev and libvirt.
# It has the 6.1 and 6.12 kernels; the headers of 6.12 wait in /root/upgrade, and
# the source packages of both in /root/source.

configure_system()
{
	local tree=$1 units=$1/etc/systemd/system

	echo "/dev/vdc /lab ext4 ro 0 0" | as_root tee "$tree/etc/fstab" >/dev/null
	as_root tee "$units/lab.service" >/dev/null <<-EOF
		[Unit]
		After=multi-user.target

		[Service]
		Environment=lab_role=system
		ExecStart=/lab/selftests/lab/vm-init
	EOF
	as_root ln -s ../lab.service "$units/multi-user.target.wants"
	as_root ln -s /dev/null "$units/serial-getty@hvc0.service"
	# The tests of a network manager enable it.
	as_root chroot "$tree" systemctl --quiet disable NetworkManager{,-wait-online} firewalld
}

build_system()
{
	local dir=$CACHE/system stamp version

	stamp=$(digest "$LAB/configs/system.list" "$LAB/lib/system.sh")
	is_current "$dir" "$stamp" && return
	say "building an ordinary Debian system (a few minutes, once)"
	mkdir -p "$dir"/{6.1,6.12}
	# shellcheck disable=SC2016 # for the hook's shell
	bootstrap bookworm "$dir/tree" "$(package_list "$LAB/configs/system.list")" \
		--customize-hook='mkdir -p "$1/root/upgrade/partial" "$1/root/source/partial"' \
		--customize-hook='chroot "$1" apt-get install -y --download-only \
			-o Dir::Cache::archives=/root/upgrade linux-headers-6.12-amd64' \
		--customize-hook='chroot "$1" apt-get install -y --download-only --no-install-recommends \
			-o Dir::Cache::archives=/root/source linux-source-6.1 linux-source-6.12'
	configure_system "$dir/tree"
	for version in 6.1 6.12; do
		cp "$dir/tree/boot/vmlinuz-$version".* "$dir/$version/vmlinuz"
		cp "$dir/tree/boot/initrd.img-$version".* "$dir/$version/initrd"
	done
	make_image "$dir/tree" "$dir/root.img"
	as_root rm -rf --one-file-system "$dir/tree"
	echo "$stamp" >"$dir/stamp"
}

prepare_disk()
{
	need_packages git
	build_system
	[ ! -s "$LAB_DISK" ] || return 0
	cp --sparse=always "$CACHE/system/root.img" "$LAB_DISK"
	say "filling the system's compiler cache"
	quietly warm-dkms as_root unshare --mount "$LAB/warm-dkms" "$LAB_DISK"
	cp --sparse=always "$LAB_DISK" "$LAB_DISK.guest"
}

# commit_tree REPOSITORY: one that holds the working tree, for the VM to clone.
commit_tree()
{
	local git=(git --git-dir="$1" --work-tree="$TOP" -c user.name=lab
		-c user.email=lab@localhost -c commit.gpgsign=false)

	git init -q --bare "$1"
	"${git[@]}" add -A
	"${git[@]}" commit -q -n -m "The working tree"
}
