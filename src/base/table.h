/*
 * A hash table whose entries are members of their owners. Several entries may have one key, and the oldest is
 * found first. Each call takes constant time on average, and none can fail: without memory for more buckets
 * the chains grow longer. A zeroed table is empty, and an empty table owns no memory. The caller locks.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct table_entry {
    uint64_t key;
    struct table_entry *chain; /* of a key's oldest entry: that of the bucket's next key */
    struct table_entry *older; /* the entries of one key form a ring */
    struct table_entry *newer;
};

struct table {
    struct table_entry **buckets; /* NULL while there are few keys, which are all in only_bucket */
    struct table_entry *only_bucket;
    size_t bucket_count;
    size_t key_count;
};

void table_add(struct table *table, struct table_entry *entry, uint64_t key);
void table_remove(struct table *table, struct table_entry *entry);
/* Forgets all entries, without touching them. */
void table_clear(struct table *table);

/* The owner of the oldest entry with this key, or NULL. */
#define TABLE_FIND(table, key, type, member) ((type *)table_find(table, key, offsetof(type, member)))
void *table_find(struct table *table, uint64_t key, size_t entry_offset);
/* The owner of the entry with the same key that was added last before this one, or NULL. */
#define TABLE_OLDER(table, owner, type, member) \
    ((type *)table_older(table, &(owner)->member, offsetof(type, member)))
void *table_older(struct table *table, struct table_entry *entry, size_t entry_offset);
