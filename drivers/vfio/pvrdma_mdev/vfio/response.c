// SPDX-License-Identifier: GPL-2.0
/*
 * Delaying the vCPU that issued a command until another vCPU has handled the response interrupt.
 *
 * The guest's driver abandons a command if a signal is pending and the interrupt has not been
 * handled yet; see control/command.c. A short command ends before an idle vCPU has even woken.
 * The guest's interrupt handler does not touch the device, so the module cannot see it run.
 * Instead, the module watches the interrupt's vCPU until that vCPU has halted again, or has run
 * guest code for a while.
 *
 * To do so, the module reads KVM's list of irqfds and the state of a vCPU. KVM offers no
 * interface for either.
 */
#include <linux/bitfield.h>
#include <linux/delay.h>
#include <linux/moduleparam.h>
#include <linux/smp.h>

#include "vfio/vfio.h"

static bool await_response = true;
module_param(await_response, bool, 0644);
MODULE_PARM_DESC(await_response,
		 "Hold a command until its interrupt's vCPU has run; reads KVM's private state (default: Y)");

#ifdef CONFIG_KVM_EXTERNAL_WRITE_TRACKING

#include <linux/kvm_irqfd.h>

/*
 * How many times a watch must see the vCPU running guest code. The shortest possible sleep
 * separates two samples, so a watch is longer on a machine whose own latencies are longer.
 */
#define PVRDMA_RESPONSE_SAMPLES	8
/*
 * If the host is itself a VM, the vCPU's CPU can stand still while the vCPU seems to run or to have
 * halted. An IPI ends each watch, so that the next one begins when that CPU is known to run.
 */
#define PVRDMA_RESPONSE_WATCHES	3
/* The wait is bounded, because the VMM may have stopped the other vCPU and be waiting for ours. */
#define PVRDMA_RESPONSE_TIMEOUT	(HZ / 10)

/*
 * Fields of an MSI address. Without interrupt remapping, KVM takes the upper bits of an APIC ID
 * from the high word of the address.
 */
#define PVRDMA_MSI_LOGICAL	BIT(2)
#define PVRDMA_MSI_DEST		GENMASK(19, 12)

static struct kvm_vcpu *pvrdma_msi_vcpu(struct kvm *kvm, u32 low, u32 high)
{
	u32 dest = FIELD_GET(PVRDMA_MSI_DEST, low) | (high & ~U8_MAX);

	/* A logical destination is a cluster of 16 APICs, and a bit for each one in it. */
	if (low & PVRDMA_MSI_LOGICAL)
		dest = upper_16_bits(dest) * 16 + ffs(lower_16_bits(dest)) - 1;
	return kvm_get_vcpu_by_id(kvm, dest);
}

/*
 * Returns the vCPU to which KVM delivers the signals of @eventfd, or NULL. @eventfd is only
 * compared, and never dereferenced.
 */
static struct kvm_vcpu *pvrdma_eventfd_vcpu(struct kvm *kvm, const struct eventfd_ctx *eventfd)
{
	struct kvm_kernel_irq_routing_entry route = {};
	struct kvm_kernel_irqfd *irqfd;

	spin_lock_irq(&kvm->irqfds.lock);
	list_for_each_entry(irqfd, &kvm->irqfds.items, list)
		if (irqfd->eventfd == eventfd)
			route = irqfd->irq_entry;
	spin_unlock_irq(&kvm->irqfds.lock);
	if (route.type != KVM_IRQ_ROUTING_MSI)
		return NULL;
	return pvrdma_msi_vcpu(kvm, route.msi.address_lo, route.msi.address_hi);
}

/*
 * Returns how much one sample of a vCPU counts towards PVRDMA_RESPONSE_SAMPLES. An interrupt
 * ends a halt, so one sample of a halted vCPU is enough. KVM can leave @ready set for a vCPU
 * that has run, which costs that command the whole timeout.
 */
static int pvrdma_vcpu_sample(struct kvm_vcpu *vcpu)
{
	if (READ_ONCE(vcpu->mode) == IN_GUEST_MODE)
		return 1;
	if (READ_ONCE(vcpu->ready) || READ_ONCE(vcpu->arch.mp_state) == KVM_MP_STATE_RUNNABLE)
		return 0;
	return PVRDMA_RESPONSE_SAMPLES;
}

static void pvrdma_cpu_answer(void *unused)
{
}

/* Waits until @vcpu seems to have run, and then until its CPU has answered an IPI. */
static void pvrdma_vcpu_watch(struct kvm_vcpu *vcpu, unsigned long deadline)
{
	int samples = 0;

	while (samples < PVRDMA_RESPONSE_SAMPLES && time_before(jiffies, deadline)) {
		samples += pvrdma_vcpu_sample(vcpu);
		usleep_range(5, 10);
	}
	smp_call_function_single(READ_ONCE(vcpu->cpu), pvrdma_cpu_answer, NULL, true);
}

/*
 * Called in a vCPU's thread after a register write that KVM has reported. The caller holds no
 * lock of the module's, but is in KVM's SRCU section, so a change of memory slots waits too.
 */
void pvrdma_response_await(struct pvrdma_pci *pci)
{
	const struct eventfd_ctx *eventfd = xchg(&pci->responded, NULL);
	unsigned long deadline = jiffies + PVRDMA_RESPONSE_TIMEOUT;
	struct kvm *kvm = READ_ONCE(pci->uar.kvm);
	struct kvm_vcpu *vcpu;

	if (!eventfd || !kvm || !READ_ONCE(await_response))
		return;
	vcpu = pvrdma_eventfd_vcpu(kvm, eventfd);
	if (!vcpu || (__force struct pid *)READ_ONCE(vcpu->pid) == task_pid(current))
		return;
	for (int i = 0; i < PVRDMA_RESPONSE_WATCHES && time_before(jiffies, deadline); i++)
		pvrdma_vcpu_watch(vcpu, deadline);
}

#else

void pvrdma_response_await(struct pvrdma_pci *pci)
{
}

#endif
