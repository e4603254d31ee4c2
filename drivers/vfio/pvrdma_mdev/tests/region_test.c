// SPDX-License-Identifier: GPL-2.0
/*
 * KUnit tests of a region's padding, against models of a translating IOMMU and of a NIC.
 * No device of the lab has both an IOMMU and large pages.
 */
#include <kunit/test.h>
#include <linux/prandom.h>

#include "backend/private.h"

#define NIC_ENTRIES	8
#define MAX_PAGES	64
#define IOVA_BASE	SZ_1G
#define REGIONS		500

struct model {
	struct ib_device ibdev;
	struct pvrdma_port port;
	struct pvrdma_host host;
	struct pvrdma_hpd hpd;
	struct pvrdma_pins pins;
	struct page *pages[MAX_PAGES];
	/* The IOMMU: what each page from IOVA_BASE on leads to. */
	struct page *mapped[2 * MAX_PAGES];
	/* The NIC: an MR and its page list. */
	struct ib_mr mr;
	u64 entries[NIC_ENTRIES];
	u32 nr_entries;
};

static int nic_set_page(struct ib_mr *mr, u64 address)
{
	struct model *m = container_of(mr, struct model, mr);

	if (m->nr_entries == NIC_ENTRIES)
		return -ENOMEM;
	m->entries[m->nr_entries++] = address;
	return 0;
}

static int nic_map_mr_sg(struct ib_mr *mr, struct scatterlist *sg, int nents, unsigned int *offset)
{
	container_of(mr, struct model, mr)->nr_entries = 0;
	return ib_sg_to_pages(mr, sg, nents, offset, nic_set_page);
}

/* The page that the NIC reaches for a guest's address, or NULL. */
static struct page *nic_reach(struct model *m, u64 address)
{
	u64 size = m->mr.page_size, index = address / size - m->mr.iova / size;

	if (index >= m->nr_entries)
		return NULL;
	index = (m->entries[index] + address % size - IOVA_BASE) >> PAGE_SHIFT;
	return index < ARRAY_SIZE(m->mapped) ? m->mapped[index] : NULL;
}

/* Maps the list to one aligned range, as iommu_dma_map_sg() does. It may merge the entries. */
static void iommu_map_list(struct model *m, struct sg_table *sgt, bool merge)
{
	u64 dma = IOVA_BASE + sgt->sgl->offset;
	struct sg_page_iter iter;
	struct scatterlist *sg;
	u32 i = 0;

	memset(m->mapped, 0, sizeof(m->mapped));
	for_each_sgtable_page(sgt, &iter, 0)
		m->mapped[i++] = sg_page_iter_page(&iter);
	for_each_sgtable_sg(sgt, sg, i) {
		sg_dma_address(sg) = dma;
		sg_dma_len(sg) = sg->length;
		dma += sg->length;
	}
	if (merge) {
		sg_dma_len(sgt->sgl) = dma - sg_dma_address(sgt->sgl);
		sgt->nents = 1;
	}
}

static void region_check(struct kunit *test, struct model *m, struct pvrdma_hmr *hmr, u64 size)
{
	u32 i;

	KUNIT_EXPECT_EQ(test, m->mr.iova, hmr->start);
	KUNIT_EXPECT_EQ(test, m->mr.length, hmr->length);
	KUNIT_EXPECT_EQ(test, m->mr.page_size, size);
	for (i = 0; i < m->pins.npages; i++)
		KUNIT_EXPECT_PTR_EQ(test, nic_reach(m, hmr->start + i * PAGE_SIZE), m->pages[i]);
}

/* Maps and checks a region with one page size. Returns pvrdma_region_describe()'s result. */
static int region_try(struct kunit *test, struct model *m, struct pvrdma_hmr *hmr, u64 size,
		      u64 pad, bool merge)
{
	u64 dma = IOVA_BASE + offset_in_page(hmr->start);
	struct scatterlist *sg;
	int i, err;

	KUNIT_ASSERT_EQ(test, pvrdma_region_dma_map(hmr, &m->pins, pad), 0);
	iommu_map_list(m, &hmr->sgt, merge);
	err = pvrdma_region_describe(hmr, pad, size);
	if (!err)
		region_check(test, m, hmr, size);
	/* Unmapping needs the list as the IOMMU gave it. */
	for_each_sgtable_dma_sg(&hmr->sgt, sg, i) {
		KUNIT_EXPECT_EQ(test, sg_dma_address(sg), dma);
		dma += sg_dma_len(sg);
	}
	KUNIT_EXPECT_EQ(test, dma, IOVA_BASE + offset_in_page(hmr->start) + pad + hmr->length);
	sg_free_table(&hmr->sgt);
	return err;
}

static void padding_gives_scattered_pages_a_large_size(struct kunit *test)
{
	u8 *ram = kunit_kzalloc(test, (MAX_PAGES + 1) * PAGE_SIZE, GFP_KERNEL);
	struct pvrdma_hmr *hmr = kunit_kzalloc(test, sizeof(*hmr), GFP_KERNEL);
	struct model *m = kunit_kzalloc(test, sizeof(*m), GFP_KERNEL);
	struct rnd_state seed;
	u32 i, n, padded = 0;
	u64 size, pad;

	KUNIT_ASSERT_TRUE(test, ram && hmr && m);
	m->ibdev.ops.map_mr_sg = nic_map_mr_sg;
	m->mr.device = &m->ibdev;
	m->port.ibdev = &m->ibdev;
	/*
	 * The guest's first page may directly follow the padding, and then shares its list entry.
	 */
	m->port.padding = virt_to_page(ram);
	m->host.port = &m->port;
	m->hpd.host = &m->host;
	m->pins.pages = m->pages;
	hmr->hpd = &m->hpd;
	hmr->mr = &m->mr;

	prandom_seed_state(&seed, 9);
	for (n = 0; n < REGIONS; n++) {
		hmr->start = 0x7f0000000000ULL + prandom_u32_state(&seed);
		hmr->length = 1 + prandom_u32_state(&seed) % ((MAX_PAGES - 1) * PAGE_SIZE);
		m->pins.npages = pvrdma_span_pages(hmr->start, hmr->length);
		for (i = 0; i < m->pins.npages; i++)
			m->pages[i] = virt_to_page(ram) + 1 +
				      (n % 3 ? prandom_u32_state(&seed) % MAX_PAGES : i);
		size = pvrdma_layout_least(hmr->start, hmr->length, PAGE_MASK, NIC_ENTRIES);
		hmr->entries = pvrdma_layout_entries(hmr->start, hmr->length, size);
		pad = pvrdma_layout_padding(hmr->start, size);
		if (pad)
			KUNIT_ASSERT_EQ(test, region_try(test, m, hmr, size, 0, n % 2), -E2BIG);
		KUNIT_ASSERT_EQ(test, region_try(test, m, hmr, size, pad, n % 2), 0);
		padded += !!pad;
	}
	KUNIT_EXPECT_GT(test, padded, REGIONS / 2);
}

static struct kunit_case pvrdma_region_cases[] = {
	KUNIT_CASE(padding_gives_scattered_pages_a_large_size),
	{}
};

static struct kunit_suite pvrdma_region_suite = {
	.name		= "pvrdma_region",
	.test_cases	= pvrdma_region_cases,
};

kunit_test_suite(pvrdma_region_suite);
