#include "base/table.h"

#include "base/hash.h"

#include <stdlib.h>

#define KEYS_IN_ONLY_BUCKET 8

/* The link to the oldest entry with this key, or else the NULL that ends its bucket's chain. */
static struct table_entry **find_link(struct table *table, uint64_t key)
{
    struct table_entry **link =
        table->buckets ? &table->buckets[hash_word(0, key) & (table->bucket_count - 1)] : &table->only_bucket;
    while (*link && (*link)->key != key)
        link = &(*link)->chain;
    return link;
}

static void move_chain(struct table_entry *entry, struct table *table)
{
    for (struct table_entry *next; entry; entry = next) {
        next = entry->chain;
        entry->chain = NULL;
        *find_link(table, entry->key) = entry;
    }
}

static void grow(struct table *table)
{
    struct table grown = {.bucket_count = 4 * (table->buckets ? table->bucket_count : KEYS_IN_ONLY_BUCKET),
                          .key_count = table->key_count};
    grown.buckets = (struct table_entry **)calloc(grown.bucket_count, sizeof(struct table_entry *));
    if (!grown.buckets)
        return;
    move_chain(table->only_bucket, &grown);
    for (size_t index = 0; table->buckets && index < table->bucket_count; index++)
        move_chain(table->buckets[index], &grown);
    free((void *)table->buckets);
    *table = grown;
}

void table_add(struct table *table, struct table_entry *entry, uint64_t key)
{
    struct table_entry **link = find_link(table, key);
    struct table_entry *oldest = *link;
    if (oldest) {
        *entry = (struct table_entry){key, .older = oldest->older, .newer = oldest};
        oldest->older->newer = entry;
        oldest->older = entry;
        return;
    }
    *entry = (struct table_entry){key, .older = entry, .newer = entry};
    *link = entry;
    if (++table->key_count > (table->buckets ? table->bucket_count : KEYS_IN_ONLY_BUCKET))
        grow(table);
}

void table_remove(struct table *table, struct table_entry *entry)
{
    struct table_entry **link = find_link(table, entry->key);
    if (entry->newer != entry) {
        entry->older->newer = entry->newer;
        entry->newer->older = entry->older;
        if (*link == entry) {
            entry->newer->chain = entry->chain;
            *link = entry->newer;
        }
        return;
    }
    *link = entry->chain;
    if (--table->key_count == 0)
        table_clear(table);
}

void table_clear(struct table *table)
{
    free((void *)table->buckets);
    *table = (struct table){0};
}

void *table_find(struct table *table, uint64_t key, size_t entry_offset)
{
    struct table_entry *entry = *find_link(table, key);
    return entry ? (char *)entry - entry_offset : NULL;
}

void *table_older(struct table *table, struct table_entry *entry, size_t entry_offset)
{
    return *find_link(table, entry->key) == entry ? NULL : (char *)entry->older - entry_offset;
}
