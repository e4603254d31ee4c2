# SPDX-License-Identifier: GPL-2.0

CFLAGS += -O2 -g -Wall -Wextra
LDLIBS += -libverbs -lrdmacm

TEST_GEN_FILES := cm_check threads_check verbs_bench verbs_check verbs_exact verbs_random
TEST_GEN_PROGS_EXTENDED := ring_loops.so
# Other targets run these; see Documentation/testing.rst.
TEST_PROGS_EXTENDED := test_hpc.py test_install.py test_install_routed.py test_moves.py \
	test_nested.py test_nic_storage.py test_programs.py test_routed_guests.py test_soak.py
# OMIT names programs, without test_ and .py, that another lab has run.
TEST_PROGS := $(filter-out $(TEST_PROGS_EXTENDED) $(OMIT:%=test_%.py),$(sort $(wildcard test_*.py)))
TEST_FILES := settings harness driver releases rdma_core_failures.txt

vpath %.c programs

# In a kernel tree, the real thing.
include $(or $(wildcard ../lib.mk),standalone.mk)

$(TEST_GEN_FILES): programs/link.c programs/link.h

$(OUTPUT)/ring_loops.so: ring_loops.c
	$(LINK.c) -shared -fPIC $< -o $@
