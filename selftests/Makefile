# SPDX-License-Identifier: GPL-2.0

CFLAGS += -O2 -g -Wall -Wextra
LDLIBS += -libverbs -lrdmacm

TEST_GEN_FILES := cm_check threads_check verbs_bench verbs_check verbs_exact verbs_random
TEST_GEN_PROGS_EXTENDED := mpi_check hold_lookup.so ring_loops.so
# The folder of a test program decides which lab runs it; see Documentation/testing.rst.
TEST_PROGS := run_programs.sh
TEST_FILES := settings harness driver releases $(sort $(dir $(wildcard */test_*.py)))

vpath %.c programs

# In a kernel tree, the real thing.
include $(or $(wildcard ../lib.mk),standalone.mk)

$(TEST_GEN_FILES): programs/link.c programs/link.h

$(OUTPUT)/%.so: %.c
	$(LINK.c) -shared -fPIC $< -o $@
