# SPDX-License-Identifier: GPL-2.0
#
# The targets of the kernel's tools/testing/selftests/lib.mk, for use outside
# a kernel tree.

OUTPUT ?= $(CURDIR)
TEST_GEN_FILES := $(addprefix $(OUTPUT)/,$(TEST_GEN_FILES))
TEST_GEN_PROGS_EXTENDED := $(addprefix $(OUTPUT)/,$(TEST_GEN_PROGS_EXTENDED))

all: $(TEST_GEN_FILES) $(TEST_GEN_PROGS_EXTENDED)

$(OUTPUT)/%: %.c
	$(LINK.c) $(filter %.c,$^) $(LDLIBS) -o $@

run_tests: all
	@PATH="$(OUTPUT):$$PATH" ./$(TEST_PROGS)

install: all
	$(if $(INSTALL_PATH),,$(error set INSTALL_PATH))
	mkdir -p $(INSTALL_PATH)
	cp -r $(TEST_PROGS) $(TEST_GEN_FILES) $(TEST_FILES) $(INSTALL_PATH)

clean:
	$(RM) $(TEST_GEN_FILES) $(TEST_GEN_PROGS_EXTENDED)

.PHONY: all run_tests install clean
