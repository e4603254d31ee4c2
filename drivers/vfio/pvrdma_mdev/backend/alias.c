// SPDX-License-Identifier: GPL-2.0
/*
 * Tables of aliases; see alias.h. A peer's table is hostile, but any contents are harmless: they
 * only change which numbers that peer's own requests get.
 */
#include <linux/bsearch.h>
#include <linux/sort.h>

#include "backend/private.h"

/**
 * pvrdma_aliases_bytes() - give the size of a table
 * @count: its number of entries
 *
 * Context: any.
 * Return: the size.
 */
size_t pvrdma_aliases_bytes(u32 count)
{
	return sizeof(struct pvrdma_aliases) + array3_size(2, count, sizeof(u64));
}

/**
 * pvrdma_aliases_alloc() - make a table whose entries are zero
 * @count: its number of entries, which the caller has bounded
 *
 * Context: may sleep.
 * Return: the table, to free with kvfree(), or NULL.
 */
struct pvrdma_aliases *pvrdma_aliases_alloc(u32 count)
{
	struct pvrdma_aliases *table = kvzalloc(pvrdma_aliases_bytes(count), PVRDMA_GFP_LARGE);

	if (table)
		table->count = count;
	return table;
}

static int pvrdma_alias_compare(const void *one, const void *other)
{
	u32 a = *(const u64 *)one >> 32, b = *(const u64 *)other >> 32;

	return (a > b) - (a < b);
}

/**
 * pvrdma_aliases_sort() - complete a table whose entries by name have been filled in
 * @table: the table, which nobody is searching
 *
 * Context: may take a tenth of a second.
 */
void pvrdma_aliases_sort(struct pvrdma_aliases *table)
{
	u64 *by_number = table->entries + table->count;
	u32 i;

	for (i = 0; i < table->count; i++)
		by_number[i] = rol64(table->entries[i], 32);
	sort(table->entries, table->count, sizeof(u64), pvrdma_alias_compare, NULL);
	cond_resched();
	sort(by_number, table->count, sizeof(u64), pvrdma_alias_compare, NULL);
}

/**
 * pvrdma_alias_find() - find the entry that translates a value
 * @table: a sorted table
 * @way: the direction
 * @value: the name or the number
 *
 * Context: any.
 * Return: the entry, or NULL.
 */
u64 *pvrdma_alias_find(const struct pvrdma_aliases *table, enum pvrdma_way way, u32 value)
{
	u64 key = (u64)value << 32;

	return bsearch(&key, table->entries + way * table->count, table->count, sizeof(key),
		       pvrdma_alias_compare);
}
