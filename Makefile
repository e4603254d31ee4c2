# SPDX-License-Identifier: GPL-2.0
#
# Documentation/testing.rst describes the lab's targets and their variables.

KDIR ?= /lib/modules/$(shell uname -r)/build
PREFIX ?= /usr/local
UDEVDIR ?= /etc/udev
UNITDIR ?= $(PREFIX)/lib/systemd/system

LAB := selftests/lab/run
VERSION := $(shell sed -n 's/^PVRDMA_MDEV_VERSION := //p' drivers/vfio/pvrdma_mdev/Kbuild)
RELEASE = $(shell cut -d '"' -f 2 $(KDIR)/include/generated/utsrelease.h)
FILL_IN := sed -e 's|@BINDIR@|$(PREFIX)/bin|g' -e 's|@VERSION@|$(VERSION)|'

ROOT = $(DESTDIR)$(PREFIX)
MODULE = $(DESTDIR)/lib/modules/$(RELEASE)/updates/pvrdma_mdev.ko
AUTOLOAD = $(ROOT)/lib/modules-load.d/pvrdma-mdev.conf
RULES = $(DESTDIR)$(UDEVDIR)/rules.d/70-pvrdma-mdev.rules
UNITS = pvrdma-network.service pvrdma-rxe@.service
HOOK = $(DESTDIR)/etc/libvirt/hooks/qemu.d/pvrdma-mdev
MANPAGE = $(ROOT)/share/man/man8/pvrdmactl.8
COMPLETION = $(ROOT)/share/bash-completion/completions/pvrdmactl
SOURCE = $(ROOT)/src/pvrdma-mdev-$(VERSION)
GUEST = $(ROOT)/src/vmw-pvrdma-$(VERSION)

modules:
	$(MAKE) -C $(KDIR) M=$(CURDIR) modules

install: modules install-tool
	install -D -m 644 pvrdma_mdev.ko "$(MODULE)"
	install -D -m 644 tools/integration/modules-load.conf "$(AUTOLOAD)"
	$(if $(DESTDIR),,depmod $(RELEASE))

install-tool:
	install -D -t "$(ROOT)/share/pvrdma-mdev" tools/pvrdmactl
	install -d "$(ROOT)/bin"
	ln -sf ../share/pvrdma-mdev/pvrdmactl "$(ROOT)/bin"
	for file in $$(cd tools && find pvrdma_mdev -name '*.py'); do \
		install -D -m 644 tools/$$file "$(ROOT)/share/pvrdma-mdev/$$file" || exit; \
	done
	install -D -m 644 /dev/null "$(MANPAGE)"
	tools/generate.py man >"$(MANPAGE)"
	install -D -m 644 /dev/null "$(COMPLETION)"
	tools/generate.py completion >"$(COMPLETION)"
	$(FILL_IN) tools/integration/70-pvrdma-mdev.rules | install -D -m 644 /dev/stdin "$(RULES)"
	$(FILL_IN) tools/integration/libvirt-hook | install -D /dev/stdin "$(HOOK)"
	for unit in $(UNITS); do \
		$(FILL_IN) tools/integration/$$unit | \
			install -D -m 644 /dev/stdin "$(DESTDIR)$(UNITDIR)/$$unit" || exit; \
	done

# What DKMS builds from.
install-source:
	for file in Kbuild $$(find drivers include -name '*.[ch]' -o -name Kbuild); do \
		install -D -m 644 $$file "$(SOURCE)/$$file" || exit; \
	done
	$(FILL_IN) tools/integration/dkms.conf >"$(SOURCE)/dkms.conf"
	install -D -m 644 tools/integration/modules-load.conf "$(AUTOLOAD)"

# What DKMS builds a guest's driver with. The source itself is Debian's.
install-guest:
	install -D -t "$(GUEST)" tools/integration/guest/unpack-driver tools/integration/guest/build-missing
	$(FILL_IN) tools/integration/guest/dkms.conf >"$(GUEST)/dkms.conf"
	install -D -m 644 tools/integration/guest/modprobe.conf "$(DESTDIR)/lib/modprobe.d/vmw-pvrdma.conf"

uninstall:
	$(RM) "$(MODULE)" "$(AUTOLOAD)" "$(ROOT)/bin/pvrdmactl" "$(MANPAGE)" "$(COMPLETION)" \
		"$(RULES)" "$(HOOK)" $(UNITS:%="$(DESTDIR)$(UNITDIR)/%")
	$(RM) -r "$(ROOT)/share/pvrdma-mdev"
	$(if $(DESTDIR),,depmod $(RELEASE))

generate:
	tools/generate.py reference >Documentation/pvrdmactl.rst
	tools/generate.py counters >Documentation/counters.rst

deb:
	@debian/build

rpm:
	@rpm/build

clean:
	if [ -d $(KDIR) ]; then $(MAKE) -C $(KDIR) M=$(CURDIR) clean; fi
	$(MAKE) -C selftests clean
	$(RM) -r dist results

demo:
	@$(LAB) -t 1200 ./demo.py </dev/null

demo-move:
	@HOST_SUITE=trixie $(LAB) -t 1200 ./demo_move.py </dev/null

shell:
	@LAB_SIGNALS=off $(LAB) -t 28800 ./shell.py

test:
	@selftests/lab/test $(T)

test-fast:
	@selftests/lab/test --fast $(T)

test-debug:
	@HOST_KERNEL=debug selftests/lab/test $(T)

test-install:
	@selftests/lab/series install $(T)

test-crowd:
	@LAB_TIME_LIMIT=3600 LAB_BEFORE=TEST_TIMEOUT=3600 selftests/lab/test crowd

test-migration:
	@HOST_SUITE=trixie LAB_TIME_LIMIT=7200 LAB_BEFORE=TEST_TIMEOUT=7200 \
		selftests/lab/test $(or $(T),moves group_moves)

test-nics:
	@selftests/lab/test routed_guests nested nic_storage

test-rules:
	@selftests/lab/old_faults.py $(T)

test-matrix:
	@selftests/lab/series matrix

lint:
	@selftests/lab/lint

fuzz:
	@selftests/lab/fuzz

soak:
	@HOST_KERNEL=$(or $(HOST_KERNEL),debug) LAB_BEFORE="TEST_TIMEOUT=86400 \
		SOAK_MINUTES=$(or $(SOAK_MINUTES),20)" selftests/lab/test soak

coverage:
	$(RM) -r results/gcov
	@$(MAKE) -s test-fast
	@$(MAKE) -s fuzz HOST_KERNEL=uml-check
	@$(if $(filter debug,$(HOST_KERNEL)),$(MAKE) -s test-debug)
	@selftests/lab/coverage results/gcov

bench:
	@$(LAB) $(if $(DEVICE),-l) $(if $(filter resume,$(B)),-p) -t 14400 PVRDMA_DEVICE=$(DEVICE) \
		BENCH_ROUNDS=$(ROUNDS) "BENCH_PAIRS='$(PAIRS)'" python3 -m bench $(B) </dev/null

bench-cpu:
	@HOST_KERNEL=uml-bench $(LAB) -t 1800 BENCH_ROUNDS=$(ROUNDS) python3 -m bench.cpu $(B) </dev/null

.PHONY: modules install install-tool install-source install-guest uninstall generate deb rpm clean
.PHONY: demo shell test test-fast test-debug test-install test-matrix lint fuzz soak coverage
.PHONY: demo-move test-crowd test-migration test-nics test-rules bench bench-cpu
