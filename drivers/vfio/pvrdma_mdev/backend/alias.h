/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Names and numbers. A name is a QP number or a key's index as a guest knows it, and a number is
 * the host device's. The two are equal, except for the objects of a saved state, because ib_core
 * cannot choose a new object's number. Each of those has an entry in a table of aliases, which
 * stays as it is until the next load.
 */
#ifndef PVRDMA_ALIAS_H
#define PVRDMA_ALIAS_H

#include <linux/bits.h>
#include <linux/types.h>

/* Both kinds of name have 24 bits. In a table, those of QPs have this bit too. */
#define PVRDMA_ALIAS_QP		BIT(24)

/*
 * An entry has the value to translate in its upper half, and the result in its lower half.
 * @entries has @count entries sorted by name, and then @count entries sorted by number.
 */
struct pvrdma_aliases {
	u32 count;
	u64 entries[];
};

enum pvrdma_way {
	PVRDMA_TO_NUMBER,
	PVRDMA_TO_NAME,
};

struct pvrdma_aliases *pvrdma_aliases_alloc(u32 count);
size_t pvrdma_aliases_bytes(u32 count);
void pvrdma_aliases_sort(struct pvrdma_aliases *table);
u64 *pvrdma_alias_find(const struct pvrdma_aliases *table, enum pvrdma_way way, u32 value);

/* Translates a value of either kind. @table may be NULL, and a value without an entry stays. */
static inline u32 pvrdma_alias(const struct pvrdma_aliases *table, enum pvrdma_way way, u32 value)
{
	const u64 *entry = table ? pvrdma_alias_find(table, way, value) : NULL;

	return entry ? (u32)*entry : value;
}

static inline u32 pvrdma_alias_qpn(const struct pvrdma_aliases *table, enum pvrdma_way way, u32 qpn)
{
	return pvrdma_alias(table, way, qpn | PVRDMA_ALIAS_QP) & (PVRDMA_ALIAS_QP - 1);
}

/* A key keeps its low byte. */
static inline u32 pvrdma_alias_key(const struct pvrdma_aliases *table, enum pvrdma_way way, u32 key)
{
	return pvrdma_alias(table, way, key >> 8) << 8 | (u8)key;
}

/*
 * Tells whether a new host object must not have a number. A request that has that value would be
 * translated, or an answer that has it would be translated back.
 */
static inline bool pvrdma_alias_is_taken(const struct pvrdma_aliases *table, u32 number)
{
	return table && (pvrdma_alias_find(table, PVRDMA_TO_NUMBER, number) ||
			 pvrdma_alias_find(table, PVRDMA_TO_NAME, number));
}

#endif /* PVRDMA_ALIAS_H */
