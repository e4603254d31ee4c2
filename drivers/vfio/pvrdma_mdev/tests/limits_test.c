// SPDX-License-Identifier: GPL-2.0
/*
 * KUnit tests of the limits and capabilities that follow from those of a host device. Soft-RoCE's
 * limits are all large, so these tests model devices that the lab lacks.
 */
#include <kunit/test.h>
#include <linux/sizes.h>

#include "control/private.h"

static struct pvrdma_dev *device_with(struct kunit *test, const struct ib_device_attr *attrs,
				      const struct pvrdma_quirks *quirks)
{
	struct pvrdma_port *port = kunit_kzalloc(test, sizeof(*port), GFP_KERNEL);
	struct pvrdma_dev *dev = kunit_kzalloc(test, sizeof(*dev), GFP_KERNEL);

	KUNIT_ASSERT_TRUE(test, port && dev);
	port->quirks = *quirks;
	pvrdma_quirks_apply(port, attrs);
	dev->dp.host.port = port;
	dev->dp.obs.name = "0123abcd-0000-4000-8000-00000000cafe";
	pvrdma_settings_init(dev);
	pvrdma_caps_init(dev);
	return dev;
}

static struct pvrdma_dev *device_on(struct kunit *test, const struct ib_device_attr *attrs)
{
	return device_with(test, attrs, &(struct pvrdma_quirks){});
}

static void default_qps_leave_room_for_others(struct kunit *test)
{
	static const u32 pairs[][2] = {
		{ 1, 1 }, { 100, 50 }, { 5000, 2500 }, { 20000, 10000 }, { SZ_1M, 32768 },
	};
	int i;

	for (i = 0; i < ARRAY_SIZE(pairs); i++) {
		struct ib_device_attr attrs = { .max_qp = pairs[i][0] };

		KUNIT_EXPECT_EQ(test, device_on(test, &attrs)->dp.caps.max_qp, pairs[i][1]);
	}
}

static void cq_size_is_not_the_hosts(struct kunit *test)
{
	struct ib_device_attr attrs = { .max_cqe = 1000, .max_qp_wr = 4000 };
	struct pvrdma_dev *dev = device_on(test, &attrs);

	KUNIT_EXPECT_EQ(test, dev->dp.caps.max_cqe, 262144);
	KUNIT_EXPECT_EQ(test, dev->dp.caps.max_qp_wr, 512);
}

static void advertised_mr_fits_at_any_offset(struct kunit *test)
{
	struct ib_device_attr attrs = { .max_mr_size = U64_MAX, .max_fast_reg_page_list_len = 512 };
	struct pvrdma_dev *dev = device_on(test, &attrs);

	KUNIT_EXPECT_EQ(test, pvrdma_span_pages(PAGE_SIZE - 1, dev->dp.caps.max_mr_size), 512);
	KUNIT_EXPECT_EQ(test, dev->longest_mr, SZ_2M);
}

static void large_pages_widen_only_the_longest_mr(struct kunit *test)
{
	struct ib_device_attr attrs = {
		.max_mr_size = U64_MAX, .max_fast_reg_page_list_len = SZ_256K,
		.page_size_cap = SZ_4K | SZ_2M,
	};
	struct pvrdma_dev *dev = device_with(test, &attrs,
					     &(struct pvrdma_quirks){ .max_entries = 512 });

	KUNIT_EXPECT_EQ(test, dev->dp.caps.max_mr_size, SZ_2M - PAGE_SIZE);
	KUNIT_EXPECT_EQ(test, dev->longest_mr, SZ_1G);
}

static void what_a_driver_lacks_is_not_offered(struct kunit *test)
{
	struct pvrdma_quirks quirks = { .no_atomics = true, .no_local_inv = true, .no_srq = true };
	struct ib_device_attr attrs = {
		.atomic_cap = IB_ATOMIC_HCA, .max_fast_reg_page_list_len = 512, .max_srq = 100,
	};
	const struct pvrdma_caps *caps = &device_on(test, &attrs)->dp.caps;

	KUNIT_EXPECT_TRUE(test, caps->atomic_ops && caps->bmme_flags && caps->max_srq);
	caps = &device_with(test, &attrs, &quirks)->dp.caps;
	KUNIT_EXPECT_FALSE(test, caps->atomic_ops || caps->bmme_flags || caps->max_srq);
}

static struct kunit_case pvrdma_limits_cases[] = {
	KUNIT_CASE(default_qps_leave_room_for_others),
	KUNIT_CASE(cq_size_is_not_the_hosts),
	KUNIT_CASE(advertised_mr_fits_at_any_offset),
	KUNIT_CASE(large_pages_widen_only_the_longest_mr),
	KUNIT_CASE(what_a_driver_lacks_is_not_offered),
	{}
};

static struct kunit_suite pvrdma_limits_suite = {
	.name		= "pvrdma_limits",
	.test_cases	= pvrdma_limits_cases,
};

kunit_test_suite(pvrdma_limits_suite);
