# SPDX-License-Identifier: GPL-2.0
# rpm/build gives release_version. Only macros that every rpm has are used.
Name:           pvrdma-mdev
Version:        %{release_version}
Release:        1
Summary:        Paravirtual RDMA device for KVM guests
License:        GPL-2.0-only
URL:            https://pvrdma-mdev.example
Packager:       pvrdma_mdev maintainers <maintainers@pvrdma-mdev.example>
Group:          System/Kernel
Source0:        %{name}-%{version}.tar
BuildArch:      noarch
BuildRequires:  make
BuildRequires:  python3

%description
The pvrdma_mdev host module gives a KVM guest a VMware PVRDMA device through
VFIO-mdev, on top of any RoCE v2 device of the host.

%package dkms
Summary:        Paravirtual RDMA device for KVM guests - DKMS source
Requires:       dkms
Recommends:     pvrdmactl

%description dkms
The pvrdma_mdev host module gives a KVM guest a VMware PVRDMA device through
VFIO-mdev. This package builds the module with DKMS, and loads it at boot.

%package -n pvrdmactl
Summary:        Paravirtual RDMA device for KVM guests - administration tool
Requires:       iproute
Requires:       iproute-tc
Requires:       python3 >= 3.9
Recommends:     mdevctl
Recommends:     pvrdma-mdev-dkms

%description -n pvrdmactl
This tool creates PVRDMA devices with their network rules, checks the host,
tests an RDMA device without a VM, and shows counters, latencies and failures.

%package -n vmw-pvrdma-dkms
Summary:        Paravirtual RDMA device for KVM guests - the guest's driver
Requires:       dkms
Requires:       tar
Requires:       xz

%description -n vmw-pvrdma-dkms
For a guest whose kernel was built without vmw_pvrdma. This package builds that
driver with DKMS, unmodified, from /usr/src/linux-source-SERIES.tar.xz. It does
nothing for a kernel that has the driver, as those of AlmaLinux do.

%prep
%setup -q

%build

%install
make install-tool install-source install-guest PREFIX=%{_prefix} \
    UDEVDIR=%{_prefix}/lib/udev DESTDIR=%{buildroot}
mv %{buildroot}/lib/modprobe.d %{buildroot}%{_prefix}/lib
gzip -9n %{buildroot}%{_mandir}/man8/pvrdmactl.8

%check
%{buildroot}%{_bindir}/pvrdmactl --version

%post dkms
dkms add %{name}/%{version} --rpm_safe_upgrade
dkms install %{name}/%{version} || :

%preun dkms
dkms remove %{name}/%{version} --all --rpm_safe_upgrade || :

%post -n pvrdmactl
# libvirt looks for hooks only when it starts or reloads.
systemctl daemon-reload || :
systemctl try-reload-or-restart libvirtd.service virtqemud.service 2>/dev/null || :

%preun -n pvrdmactl
[ "$1" != 0 ] || systemctl stop pvrdma-network.service || :

%post -n vmw-pvrdma-dkms
dkms add vmw-pvrdma/%{version} --rpm_safe_upgrade
%{_usrsrc}/vmw-pvrdma-%{version}/build-missing || :

%preun -n vmw-pvrdma-dkms
dkms remove vmw-pvrdma/%{version} --all --rpm_safe_upgrade || :

%files dkms
%doc README.md
%{_usrsrc}/%{name}-%{version}
%{_prefix}/lib/modules-load.d/pvrdma-mdev.conf

%files -n pvrdmactl
%license LICENSE
%doc README.md Documentation/*.rst
%{_bindir}/pvrdmactl
%{_datadir}/pvrdma-mdev
%{_datadir}/bash-completion/completions/pvrdmactl
%{_mandir}/man8/pvrdmactl.8*
%{_prefix}/lib/udev/rules.d/70-pvrdma-mdev.rules
%{_prefix}/lib/systemd/system/pvrdma-*.service
%{_sysconfdir}/libvirt/hooks/qemu.d/pvrdma-mdev

%files -n vmw-pvrdma-dkms
%doc README.md
%{_usrsrc}/vmw-pvrdma-%{version}
%{_prefix}/lib/modprobe.d/vmw-pvrdma.conf

%changelog
* Fri Jan 01 2027 pvrdma_mdev maintainers <maintainers@pvrdma-mdev.example> - %{version}-1
- See changelog.rst in the manual.
