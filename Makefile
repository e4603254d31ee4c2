# SPDX-License-Identifier: GPL-2.0
#
# Documentation/testing.rst describes the lab's targets and their variables.

KDIR ?= /lib/modules/$(shell uname -r)/build
LAB := selftests/lab/run

modules:
	$(MAKE) -C $(KDIR) M=$(CURDIR) modules

clean:
	if [ -d $(KDIR) ]; then $(MAKE) -C $(KDIR) M=$(CURDIR) clean; fi
	$(MAKE) -C selftests clean
	$(RM) -r dist results

demo:
	@$(LAB) -t 600 ./demo.py </dev/null

shell:
	@LAB_SIGNALS=off $(LAB) -t 28800 ./shell.py

test:
	@selftests/lab/test $(T)

test-debug:
	@HOST_KERNEL=debug selftests/lab/test $(T)

.PHONY: modules clean demo shell test test-debug
