/* Digests by which ranks notice that they disagree. They guard against accidents, not attacks. */
#pragma once

#include <stdint.h>

static inline uint64_t hash_word(uint64_t digest, uint64_t word)
{
    uint64_t mixed = (digest ^ word) + UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ mixed >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94d049bb133111eb);
    return mixed ^ mixed >> 31;
}

static inline uint64_t hash_text(uint64_t digest, const char *text)
{
    for (; *text; text++)
        digest = hash_word(digest, (unsigned char)*text);
    return hash_word(digest, 0);
}
