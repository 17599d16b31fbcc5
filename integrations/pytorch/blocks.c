#include "integrations/pytorch/blocks.h"

#include <stdlib.h>

enum { FIRST_BUCKET_COUNT = 64 };

// Multiplicative hashing: aligned addresses end in zeros, so the index uses the high bits.
static size_t bucket_of(const torch_blocks *blocks, uintptr_t address) {
  return (address * UINT64_C(0x9E3779B97F4A7C15)) >> (64 - __builtin_ctzll(blocks->bucket_count));
}

// The link that leads to the block, or else the one that ends its bucket.
static torch_block **link_to(const torch_blocks *blocks, uintptr_t address) {
  torch_block **link = &blocks->buckets[bucket_of(blocks, address)];
  while (*link && (*link)->address != address) {
    link = &(*link)->next;
  }
  return link;
}

static void push(torch_blocks *blocks, torch_block *block) {
  torch_block **bucket = &blocks->buckets[bucket_of(blocks, block->address)];
  block->next = *bucket;
  *bucket = block;
  ++blocks->count;
}

static bool grow(torch_blocks *blocks) {
  const size_t count = blocks->bucket_count ? 2 * blocks->bucket_count : FIRST_BUCKET_COUNT;
  torch_blocks grown = {.buckets = calloc(count, sizeof *grown.buckets), .bucket_count = count};
  if (!grown.buckets) {
    return false;
  }
  for (torch_block *block = torch_blocks_next(blocks, NULL), *next; block; block = next) {
    next = torch_blocks_next(blocks, block);
    push(&grown, block);
  }
  free((void *)blocks->buckets);
  *blocks = grown;
  return true;
}

bool torch_blocks_add(torch_blocks *blocks, torch_block *block) {
  if (2 * blocks->count >= blocks->bucket_count && !grow(blocks)) {
    return false;
  }
  push(blocks, block);
  return true;
}

torch_block *torch_blocks_remove(torch_blocks *blocks, uintptr_t address) {
  if (blocks->count == 0) {
    return NULL;
  }
  torch_block **link = link_to(blocks, address);
  torch_block *block = *link;
  if (block) {
    *link = block->next;
    --blocks->count;
  }
  return block;
}

torch_block *torch_blocks_find(const torch_blocks *blocks, uintptr_t address) {
  torch_block *block = blocks->count ? *link_to(blocks, address) : NULL;
  if (!block) {
    do {
      block = torch_blocks_next(blocks, block);
    } while (block && address - block->address >= block->size);
  }
  return block;
}

torch_block *torch_blocks_next(const torch_blocks *blocks, const torch_block *block) {
  torch_block *next = block ? block->next : NULL;
  size_t bucket = block ? bucket_of(blocks, block->address) + 1 : 0;
  while (!next && bucket < blocks->bucket_count) {
    next = blocks->buckets[bucket++];
  }
  return next;
}
