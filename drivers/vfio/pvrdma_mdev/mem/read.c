// SPDX-License-Identifier: GPL-2.0
/*
 * Reading a guest's payload with the CPU.
 *
 * If an ordinary load in the kernel hits an uncorrected memory error, the host panics, whereas
 * the guest's own load would have harmed only that guest. copy_mc_to_kernel() survives the
 * error.
 */
#include <linux/debugfs.h>
#include <linux/fault-inject.h>
#include <linux/uaccess.h>

#include "mem/mem.h"

#ifdef CONFIG_FAULT_INJECTION_DEBUG_FS
static DECLARE_FAULT_ATTR(pvrdma_fail_read);
#endif

/**
 * pvrdma_mem_faults_create() - let tests inject memory errors, if the kernel can
 *
 * Context: may sleep.
 * Return: the debugfs directory, for debugfs_remove().
 */
struct dentry *pvrdma_mem_faults_create(void)
{
#ifdef CONFIG_FAULT_INJECTION_DEBUG_FS
	return fault_create_debugfs_attr("fail_pvrdma_read", NULL, &pvrdma_fail_read);
#else
	return NULL;
#endif
}

/* copy_mc_to_kernel() copies forwards, so buffers that overlap go through the stack. */
static bool pvrdma_read_overlapping(void *to, const void *from, size_t length)
{
	size_t at, n, left;
	u8 bounce[128];

	for (left = length; left; left -= n) {
		n = min(left, sizeof(bounce));
		at = to > from ? left - n : length - left;
		if (copy_mc_to_kernel(bounce, from + at, n))
			return false;
		memcpy(to + at, bounce, n);
	}
	return true;
}

/**
 * pvrdma_mem_read() - as memmove(), from guest memory that may be poisoned
 * @to: the destination
 * @from: the source
 * @length: in bytes
 *
 * Context: any.
 * Return: 0 or -EHWPOISON.
 */
int pvrdma_mem_read(void *to, const void *from, size_t length)
{
#ifdef CONFIG_FAULT_INJECTION_DEBUG_FS
	/* Without the first test, /proc/PID/fail-nth would count this read as an allocation. */
	if (pvrdma_fail_read.probability && should_fail(&pvrdma_fail_read, length))
		return -EHWPOISON;
#endif
	if (to < from + length && from < to + length)
		return pvrdma_read_overlapping(to, from, length) ? 0 : -EHWPOISON;
	if (IS_ENABLED(CONFIG_ARCH_HAS_COPY_MC))
		return copy_mc_to_kernel(to, from, length) ? -EHWPOISON : 0;
	/* No copy survives an error here. In User-Mode Linux, memmove() is faster than memcpy(). */
	memmove(to, from, length);
	return 0;
}
