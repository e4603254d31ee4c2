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

lint:
	@selftests/lab/lint

fuzz:
	@LAB_TIME_LIMIT=90000 LAB_BEFORE="TEST_TIMEOUT=86400 \
		FUZZ_SEED=$(or $(FUZZ_SEED),$$(date +%s)) FUZZ_MOVES=$(or $(FUZZ_MOVES),100000)" \
		selftests/lab/test fuzz

bench:
	@$(LAB) $(if $(DEVICE),-l) -t 7200 PVRDMA_DEVICE=$(DEVICE) BENCH_ROUNDS=$(ROUNDS) \
		python3 -m bench $(B) </dev/null

.PHONY: modules clean demo shell test test-debug lint fuzz bench
