// The life of blocks, and whether an access falls within it.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver/emulator/asked.h"
#include "driver/emulator/memory.h"

// Device memory is poisoned a granule at a time, on first touch, so that its size costs nothing.
#define GRANULE (16 * TL_KIB)

// A NaN as f16 and as bf16 and, twice over, as f32.
#define POISON 0x7fa5

#define FREES_KEPT 1024

// What is needed to explain a bad access to a block that may be gone.
typedef struct lifetime {
  emu_range range;
  uint64_t alloc_serial, free_serial;
  emu_epoch allocated;
  uint32_t freed_by;
} lifetime;

static emu_node *live, *mapped;
static tl_dlist blocks = {&blocks, &blocks};
static lifetime recent_frees[FREES_KEPT];
static uint64_t free_count;

static lifetime lifetime_of(const emu_block *block) {
  return (lifetime){block->live.range, block->alloc_serial, block->free_serial, block->allocated,
                    block->freed_by};
}

static void count(const emu_block *block, int64_t change) {
  tl_emulator_ledger *ledger = &block->device->ledger;
  const uint64_t bytes = block->live.range.width * change;
  if (block->is_reservation) {
    ledger->reservations += change;
  } else if (block->is_host) {
    ledger->registrations += change;
    ledger->registered_bytes += bytes;
    ledger->peak_registered_bytes = tl_max(ledger->peak_registered_bytes, ledger->registered_bytes);
  } else {
    ledger->allocations += change;
    ledger->allocated_bytes += bytes;
    ledger->peak_allocated_bytes = tl_max(ledger->peak_allocated_bytes, ledger->allocated_bytes);
  }
}

size_t tl_emu_poison_bytes(uint64_t size) { return tl_ceil_div(size, GRANULE * 8); }

emu_block *tl_emu_block_create(emu_device *device, uint64_t address, uint64_t size,
                               emu_backing backing) {
  emu_block *block =
      calloc(1, sizeof *block + (backing == EMU_ON_DEVICE ? tl_emu_poison_bytes(size) : 0));
  if (!block) {
    return NULL;
  }
  block->live.range = block->mapped.range = tl_emu_dense(address, size);
  block->refs = 1;
  block->is_host = backing == EMU_ON_HOST;
  block->is_reservation = backing == EMU_UNBACKED;
  block->device = device;
  block->alloc_serial = ++tl_emu.serial;
  block->free_serial = UINT64_MAX;
  tl_emu_tree_insert(&live, &block->live);
  tl_dlist_append(&blocks, &block->link);
  count(block, 1);
  return block;
}

void tl_emu_block_map(emu_block *block) {
  tl_emu_tree_insert(&mapped, &block->mapped);
  block->is_mapped = true;
}

void tl_emu_block_release(emu_block *block) {
  if (--block->refs == 0) {
    assert(!block->is_mapped && block->free_serial != UINT64_MAX);
    tl_dlist_remove(&block->link);
    free(block);
  }
}

void tl_emu_block_free(emu_block *block, uint32_t slot) {
  tl_emu_tree_remove(&live, &block->live);
  tl_emu_buffers_forget(&block->live.range);
  block->free_serial = ++tl_emu.serial;
  block->freed_by = slot;
  recent_frees[free_count++ % FREES_KEPT] = lifetime_of(block);
  count(block, -1);
}

void tl_emu_block_unmap(emu_block *block, const emu_timestamp *timestamp, const char *what) {
  if (block->is_mapped) {
    if (timestamp) {
      tl_emu_history_check(&(emu_access){timestamp, what, block->mapped.range, true, NULL}, true);
    }
    tl_emu_history_forget(&block->mapped.range);
    tl_emu_tree_remove(&mapped, &block->mapped);
    block->is_mapped = false;
  }
  tl_emu_block_release(block);
}

emu_block *tl_emu_block_find(const emu_range *range) {
  return (emu_block *)tl_emu_tree_find(live, range, 0);
}

bool tl_emu_block_is_mapped(const emu_range *range) { return tl_emu_tree_find(mapped, range, 0); }

// Keeps the block that an access with this serial was meant for: the last one at its address before
// it.
static void consider(lifetime candidate, uint64_t address, uint64_t serial, lifetime *best) {
  if (candidate.range.start <= address && address < candidate.range.end &&
      candidate.alloc_serial < serial && candidate.alloc_serial > best->alloc_serial) {
    *best = candidate;
  }
}

// Reports why an access is not to valid memory. Only a faulty program pays for the search.
static void explain(const char *what, const emu_origin *origin, const emu_timestamp *timestamp,
                    uint64_t serial, const emu_range *range) {
  lifetime intended = {0};
  TL_DLIST_EACH(link, &blocks) {
    consider(lifetime_of(TL_CONTAINER(link, emu_block, link)), range->start, serial, &intended);
  }
  for (uint64_t i = 0; i < tl_min(free_count, FREES_KEPT); i++) {
    consider(recent_frees[i], range->start, serial, &intended);
  }
  char who[TL_LABEL_SIZE + 16 + sizeof(emu_origin_text)];
  snprintf(who, sizeof who, "%s%s", tl_emu_slot_name(timestamp->at.slot),
           tl_emu_origin_text(origin, range->start, true).text);
  const emu_text touched = tl_emu_range_text(range);
  if (intended.alloc_serial == 0) {
    tl_emu_report(TL_FINDING_OUT_OF_BOUNDS, "%s on %s touches %s, which starts in no allocation",
                  what, who, touched.text);
    return;
  }
  const emu_text block = tl_emu_range_text(&intended.range);
  if (intended.free_serial < serial) {
    tl_emu_report(TL_FINDING_USE_AFTER_FREE,
                  "%s on %s touches %s, but was issued after %s freed the %s", what, who,
                  touched.text, tl_emu_slot_name(intended.freed_by), block.text);
  } else if (range->end > intended.range.end) {
    tl_emu_report(TL_FINDING_OUT_OF_BOUNDS, "%s on %s touches %s, past the end of the %s", what,
                  who, touched.text, block.text);
  } else {
    const bool early = !tl_emu_is_after(timestamp, intended.allocated);
    tl_emu_report(early ? TL_FINDING_USE_BEFORE_ALLOC : TL_FINDING_UNORDERED_FREE,
                  "%s on %s touches %s, but is not ordered %s of the %s on %s", what, who,
                  touched.text, early ? "after the alloc" : "before the free", block.text,
                  tl_emu_slot_name(early ? intended.allocated.slot : intended.freed_by));
  }
}

CUresult tl_emu_check_device_range(const emu_stream *stream, uint64_t address, uint64_t size) {
  const emu_block *block = (emu_block *)tl_emu_tree_at(live, address);
  if (block && size <= block->live.range.end - address) {
    const emu_range inside = tl_emu_dense(address, size);
    return !block->is_reservation || tl_emu_virtual_check(tl_emu_call_name, stream->issued.at.slot,
                                                          UINT64_MAX, &inside)
               ? CUDA_SUCCESS
               : CUDA_ERROR_INVALID_VALUE;
  }
  const emu_range range = tl_emu_dense(address, tl_min(size, UINT64_MAX - address));
  explain(tl_emu_call_name, tl_emu_present_origin(), &stream->issued, tl_emu.serial + 1, &range);
  return CUDA_ERROR_INVALID_VALUE;
}

static void poison_span(uint8_t *touched, const emu_range *whole, uint64_t start, uint64_t end) {
  static uint16_t pattern[GRANULE / 2];
  for (size_t i = 0; !pattern[TL_COUNT_OF(pattern) - 1]; i++) {
    pattern[i] = POISON;
  }
  start = tl_max(start, whole->start);
  end = tl_min(end, whole->end);
  for (uint64_t i = (start - whole->start) / GRANULE;
       start < end && whole->start + i * GRANULE < end; i++) {
    if (!(touched[i / 8] >> i % 8 & 1)) {
      touched[i / 8] |= 1 << i % 8;
      memcpy((void *)(whole->start + i * GRANULE), pattern,
             tl_min(GRANULE, whole->width - i * GRANULE));
    }
  }
}

void tl_emu_poison(uint8_t *touched, const emu_range *whole, const emu_range *range) {
  if (range->pitch - range->width < GRANULE) {
    poison_span(touched, whole, range->start, range->end);
    return;
  }
  for (uint64_t row = range->start; row < range->end; row += range->pitch) {
    poison_span(touched, whole, row, row + range->width);
  }
}

// Copies may cross devices, and kernels may not.
static bool has_permission(emu_op *op, const emu_block *block, const emu_range *range, bool write,
                           bool is_kernel) {
  const bool foreign = is_kernel && block->device != op->device &&
                       !(block->host_flags & CU_MEMHOSTREGISTER_PORTABLE);
  if (!foreign && !(write && (block->host_flags & CU_MEMHOSTREGISTER_READ_ONLY))) {
    return true;
  }
  if (!op->reported) {
    const emu_text touched = tl_emu_range_text(range);
    tl_emu_report(foreign ? TL_FINDING_WRONG_CONTEXT : TL_FINDING_MISUSE,
                  "%s on %s %s %s, which %s", op->what, tl_emu_slot_name(op->timestamp.at.slot),
                  write ? "writes" : "reads", touched.text,
                  foreign ? "belongs to another device" : "is registered read-only");
  }
  op->reported = true;
  return false;
}

bool tl_emu_access(emu_op *op, const emu_range *range, bool write, bool is_kernel) {
  emu_node *node = tl_emu_tree_at(mapped, range->start);
  emu_block *block = node ? TL_CONTAINER(node, emu_block, mapped) : NULL;
  if (!block || range->end > node->range.end || op->serial < block->alloc_serial ||
      op->serial > block->free_serial || !tl_emu_is_after(&op->timestamp, block->allocated)) {
    if (!op->reported) {
      explain(op->what, op->origin, &op->timestamp, op->serial, range);
    }
    op->reported = true;
    return false;
  }
  if (!has_permission(op, block, range, write, is_kernel)) {
    return false;
  }
  const emu_access access = {&op->timestamp, op->what, *range, write, op->origin};
  if (block->is_reservation) {
    if (!tl_emu_virtual_check(op->reported ? NULL : op->what, op->timestamp.at.slot, op->serial,
                              range)) {
      op->reported = true;
      return false;
    }
    op->reported |= tl_emu_virtual_touch(&access, op->reported);
  }
  op->reported = op->reported || tl_emu_history_check(&access, false);
  tl_emu_history_record(&access);
  uint64_t buffer = 0;
  if (tl_emu_origin_names(op->origin, range->start, &buffer)) {
    tl_emu_history_check_asked(op, range, write, buffer);
  }
  if (!block->is_host && !block->is_managed && !block->is_reservation) {
    tl_emu_poison(block->poisoned, &block->mapped.range, range);
  }
  return true;
}

void tl_emu_note_host_access(const void *memory, size_t size, bool write) {
  EMU_LOCKED();
  emu_access access = {.timestamp = &tl_emu.host, .what = "an access", .write = write};
  // No stream can reach memory that is not registered.
  if (tl_emu_strided((uintptr_t)memory, size, 1, 0, &access.range) &&
      tl_emu_block_is_mapped(&access.range)) {
    tl_emu.host.at.tick++;
    tl_emu_history_check(&access, false);
    tl_emu_history_record(&access);
  }
}

void tl_emu_blocks_sweep(emu_device *device, void (*destroy)(emu_block *block)) {
  TL_DLIST_EACH(link, &blocks) {
    emu_block *block = TL_CONTAINER(link, emu_block, link);
    if (block->device == device && block->free_serial == UINT64_MAX) {
      const emu_text leaked = tl_emu_range_text(&block->live.range);
      tl_emu_report(TL_FINDING_LEAK, "device %u was released with %s still %s", device->ordinal,
                    leaked.text, block->is_host ? "registered" : "allocated");
      destroy(block);
    }
  }
}

void tl_emu_blocks_reset(void) { free_count = 0; }
