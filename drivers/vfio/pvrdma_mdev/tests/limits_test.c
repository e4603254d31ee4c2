// SPDX-License-Identifier: GPL-2.0
/*
 * KUnit tests of the limits and capabilities that follow from a host device's.
 * Soft-RoCE's are all large, so these are of devices that the lab lacks.
 */
#include <kunit/test.h>
#include <linux/sizes.h>

#include "datapath/internal.h"

static struct pvrdma_dev *device_on(struct kunit *test, const struct ib_device_attr *attrs)
{
	struct pvrdma_cm_port *cm_port = kunit_kzalloc(test, sizeof(*cm_port), GFP_KERNEL);
	struct ib_device *ibdev = kunit_kzalloc(test, sizeof(*ibdev), GFP_KERNEL);
	struct pvrdma_port *port = kunit_kzalloc(test, sizeof(*port), GFP_KERNEL);
	struct pvrdma_dev *dev = kunit_kzalloc(test, sizeof(*dev), GFP_KERNEL);

	KUNIT_ASSERT_TRUE(test, cm_port && ibdev && port && dev);
	ibdev->attrs = *attrs;
	port->ibdev = ibdev;
	cm_port->port = port;
	dev->cm_port = cm_port;
	dev->host.port = port;
	dev->obs.name = "0123abcd-0000-4000-8000-00000000cafe";
	pvrdma_settings_init(dev);
	pvrdma_caps_init(dev);
	return dev;
}

static void default_qps_leave_room_for_others(struct kunit *test)
{
	static const u32 pairs[][2] = {
		{ 100, 100 }, { 5000, 4096 }, { 20000, 10000 }, { SZ_1M, 32768 },
	};
	int i;

	for (i = 0; i < ARRAY_SIZE(pairs); i++) {
		struct ib_device_attr attrs = { .max_qp = pairs[i][0] };

		KUNIT_EXPECT_EQ(test, device_on(test, &attrs)->caps.max_qp, pairs[i][1]);
	}
}

static void cq_size_is_not_the_hosts(struct kunit *test)
{
	struct ib_device_attr attrs = { .max_cqe = 1000, .max_qp_wr = 4000 };
	struct pvrdma_dev *dev = device_on(test, &attrs);

	KUNIT_EXPECT_EQ(test, dev->caps.max_cqe, 262144);
	KUNIT_EXPECT_EQ(test, dev->caps.max_qp_wr, 512);
}

static void advertised_mr_fits_at_any_offset(struct kunit *test)
{
	struct ib_device_attr attrs = { .max_mr_size = U64_MAX, .max_fast_reg_page_list_len = 512 };
	struct pvrdma_dev *dev = device_on(test, &attrs);

	KUNIT_EXPECT_EQ(test, pvrdma_span_pages(PAGE_SIZE - 1, dev->caps.max_mr_size), 512);
	KUNIT_EXPECT_EQ(test, dev->longest_mr, SZ_2M);
}

static struct kunit_case pvrdma_limits_cases[] = {
	KUNIT_CASE(default_qps_leave_room_for_others),
	KUNIT_CASE(cq_size_is_not_the_hosts),
	KUNIT_CASE(advertised_mr_fits_at_any_offset),
	{}
};

static struct kunit_suite pvrdma_limits_suite = {
	.name		= "pvrdma_limits",
	.test_cases	= pvrdma_limits_cases,
};

kunit_test_suite(pvrdma_limits_suite);
