// The sub-allocator, a two-level segregated fit (TLSF): good fit in constant time over slabs of
// addresses, with all of its records on the host. It knows nothing of streams, locks or the driver.
#ifndef POOL_HEAP_TLSF_H_
#define POOL_HEAP_TLSF_H_

#include "base/dlist.h"
#include "base/tree.h"
#include "semaphores/fences.h"
#include "tideline/memory.h"

// Sizes fall into powers of two, each cut into TL_TLSF_STEPS bins.
enum { TL_TLSF_STEP_BITS = 4, TL_TLSF_STEPS = 1 << TL_TLSF_STEP_BITS, TL_TLSF_POWERS = 40 };

// The largest size that has a bin: 256 TiB.
#define TL_TLSF_MAX_SIZE ((uint64_t)1 << 48)

typedef struct tl_tlsf tl_tlsf;

// A part of a slab. The blocks of a slab tile it in address order, and no two free ones touch, so a
// free block with no neighbours is a whole slab.
typedef struct tl_block {
  // Allocs and frees touch only this first cache line, of a block and of its neighbours.
  uint64_t address, size;
  struct tl_block *before, *after;
  struct tl_block *next;  // In its bin while it is free; otherwise its user's.
  union {
    struct tl_block *previous;        // While it is free.
    const tl_buffer *_Atomic buffer;  // Otherwise. NULL for a workspace, and once it is freed.
  };
  tl_tlsf *tlsf;
  uint16_t bin;
  bool free;
  bool held_back, traced, growable;  // Its user's.

  union {
    tl_tree_node slab_node;  // In the TLSF's slabs, if it is the first block of one.
    tl_dlist shrunk_link;    // Of a growable buffer's block, which is in no slab.
  };
  struct tl_block *other_end;  // Of its slab, if it is the first or the last block.
  uint64_t slab;               // Its slab's address, unless slabs are joined or cut.

  // Its user's.
  tl_fences uses;
  union {
    struct {
      uint64_t trace_id, traced_size;  // Until it is freed.
    };
    tl_heap_node pending_node;
  };
} tl_block;

// Zero is empty.
struct tl_tlsf {
  tl_tree slabs;  // By address.
  uint64_t free_bytes;
  uint64_t idle_bytes;         // In slabs that are wholly free.
  struct tl_records *records;  // Every record is in one of these.
  tl_block *spare;             // Unused records, linked by `next`.
  uint64_t powers;             // A bit for each word of `steps` that is not zero.
  uint16_t steps[TL_TLSF_POWERS + 1];
  tl_block *bins[(TL_TLSF_POWERS + 1) * TL_TLSF_STEPS];
};

// Makes sure that the next tl_tlsf_add_slab() and tl_tlsf_alloc() have the records that they need.
tl_status tl_tlsf_reserve(tl_tlsf *tlsf);

// Frees the runs of records that no block uses, once there have been many. It undoes a reserve.
void tl_tlsf_shed_records(tl_tlsf *tlsf);

static inline bool tl_tlsf_is_reserved(const tl_tlsf *tlsf) {
  return tlsf->spare && tlsf->spare->next;
}

// Sizes and addresses are multiples of TL_BUFFER_ALIGNMENT, and sizes are not 0.
void tl_tlsf_add_slab(tl_tlsf *tlsf, uint64_t address, uint64_t size);

// NULL if it finds no room. The quick search may overlook a block that is under 7% larger than
// `size`; the thorough one overlooks nothing. It gives up rather than cut an idle slab above
// `largest_slab`.
tl_block *tl_tlsf_alloc(tl_tlsf *tlsf, uint64_t size, bool thorough, uint64_t largest_slab);

void tl_tlsf_free(tl_block *block);

// Forgets a slab that is wholly free, from the highest bin that has one. False if there is none.
bool tl_tlsf_remove_slab(tl_tlsf *tlsf, uint64_t *out_address, uint64_t *out_size);

// ---- Slabs that grow and shrink ----

// As tl_tlsf_add_slab(), but it becomes one with the slabs that it touches.
void tl_tlsf_join_slab(tl_tlsf *tlsf, uint64_t address, uint64_t size);

// Forgets up to `most` free pages that follow each other, from the smallest block that has any.
// Slabs are whole pages. False if there is none, or no host memory.
bool tl_tlsf_cut_pages(tl_tlsf *tlsf, uint64_t page, uint64_t most, uint64_t *out_address,
                       uint64_t *out_size);

// Allocates a free block as it is. NULL does nothing.
void tl_tlsf_alloc_exact(tl_block *block);

// The first block of the slab after the one that `first` starts, or with NULL of the first slab.
tl_block *tl_tlsf_next_slab(const tl_tlsf *tlsf, const tl_block *first);

// The free block after this one, or with NULL the first, from the highest bin down.
tl_block *tl_tlsf_next_free(const tl_tlsf *tlsf, const tl_block *block);

// ---- The whole ----

// Frees the records, and with them any blocks.
void tl_tlsf_destroy(tl_tlsf *tlsf);

// Visits each block that is not free.
void tl_tlsf_visit(const tl_tlsf *tlsf, void (*visit)(const tl_block *block, void *context),
                   void *context);

// Checks every invariant. NULL, or what is wrong.
const char *tl_tlsf_validate(const tl_tlsf *tlsf);

#endif  // POOL_HEAP_TLSF_H_
