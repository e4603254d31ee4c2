// SPDX-License-Identifier: GPL-2.0
/*
 * KUnit tests of the choice of an MR's page size, against a model of a NIC.
 */
#include <kunit/test.h>
#include <linux/prandom.h>

#include "backend/private.h"

#define MAX_RUNS	12
#define LAYOUTS		3000

struct layout {
	struct scatterlist sg[MAX_RUNS];
	int nents;
	u64 start, length;
};

/*
 * The model NIC keeps one base address for each of its pages, and adds the offset from the
 * guest's address. A page size works if that gives the true DMA address of every 4 KiB page.
 */
static bool model_works(struct layout *l, u64 size, u32 max_entries)
{
	u64 address = l->start, index = U64_MAX, base = 0, dma, end;
	u32 entries = 0;
	int i;

	for (i = 0; i < l->nents; i++) {
		dma = sg_dma_address(&l->sg[i]);
		for (end = dma + sg_dma_len(&l->sg[i]); dma < end;) {
			u64 step = min(end - dma, SZ_4K - dma % SZ_4K);

			if (address / size != index) {
				index = address / size;
				base = dma - dma % size;
				entries++;
			}
			if (base + address % size != dma)
				return false;
			dma += step;
			address += step;
		}
	}
	return entries <= max_entries;
}

/*
 * Makes a random layout: runs of whole, aligned blocks as huge pages give, with an occasional
 * flaw.
 */
static void layout_make(struct layout *l, struct rnd_state *seed)
{
	u64 block = SZ_4K << (prandom_u32_state(seed) % 7), dma = 0, length;
	u64 offset = prandom_u32_state(seed) % block;
	int i;

	l->nents = 1 + prandom_u32_state(seed) % MAX_RUNS;
	l->start = 0x7f0000000000ULL + (prandom_u32_state(seed) % 64) * block + offset;
	l->length = 0;
	sg_init_table(l->sg, l->nents);
	for (i = 0; i < l->nents; i++, offset = 0) {
		if (!i || prandom_u32_state(seed) % 3)
			dma = (1 + prandom_u32_state(seed) % 4096) * block + offset;
		length = (1 + prandom_u32_state(seed) % 4) * block - offset;
		if (!(prandom_u32_state(seed) % 24))
			dma += SZ_4K;
		if (!(prandom_u32_state(seed) % 24))
			length += SZ_4K;
		if (i == l->nents - 1)
			length -= prandom_u32_state(seed) % length;
		sg_dma_address(&l->sg[i]) = dma;
		sg_dma_len(&l->sg[i]) = length;
		dma += length;
		l->length += length;
	}
}

static void agrees_with_the_model(struct kunit *test)
{
	u32 i, entries, large = 0, refused = 0;
	u64 sizes, size, expected;
	struct rnd_state seed;
	struct layout l;

	prandom_seed_state(&seed, 14);
	for (i = 0; i < LAYOUTS; i++) {
		layout_make(&l, &seed);
		sizes = SZ_4K | (prandom_u32_state(&seed) & GENMASK(21, 12));
		entries = 1 + prandom_u32_state(&seed) % 96;
		expected = 0;
		for (size = SZ_2M; size >= SZ_4K; size /= 2)
			if ((sizes & size) && model_works(&l, size, entries))
				expected = size;
		KUNIT_ASSERT_EQ_MSG(test, pvrdma_layout_choose(l.sg, l.nents, l.start, l.length,
							       sizes, entries),
				    expected, "layout %u", i);
		large += expected > SZ_4K;
		refused += !expected;
	}
	KUNIT_EXPECT_GT(test, large, LAYOUTS / 10);
	KUNIT_EXPECT_GT(test, refused, LAYOUTS / 10);
}

/*
 * An IOMMU gives one aligned DMA range. Only padding gives that range the same offset in a large
 * page as the guest's address has.
 */
static void a_gibibyte_behind_an_iommu(struct kunit *test)
{
	u64 start = 0x7f0000123456ULL, length = SZ_1G - PAGE_SIZE, sizes = GENMASK(30, 12);
	u64 size = pvrdma_layout_least(start, length, sizes, 512);
	struct scatterlist sg;

	KUNIT_EXPECT_EQ(test, size, SZ_4M);
	sg_init_table(&sg, 1);
	sg_dma_len(&sg) = length;
	sg_dma_address(&sg) = SZ_2G + offset_in_page(start);
	KUNIT_EXPECT_EQ(test, pvrdma_layout_choose(&sg, 1, start, length, sizes, 512), 0);
	sg_dma_address(&sg) += pvrdma_layout_padding(start, size);
	KUNIT_EXPECT_EQ(test, pvrdma_layout_choose(&sg, 1, start, length, sizes, 512), size);
}

static struct kunit_case pvrdma_layout_cases[] = {
	KUNIT_CASE(agrees_with_the_model),
	KUNIT_CASE(a_gibibyte_behind_an_iommu),
	{}
};

static struct kunit_suite pvrdma_layout_suite = {
	.name		= "pvrdma_layout",
	.test_cases	= pvrdma_layout_cases,
};

kunit_test_suite(pvrdma_layout_suite);
