// Free lists of addresses: adjacent extents coalesce, and allocation is first fit.
#ifndef DRIVER_EMULATOR_EXTENTS_H_
#define DRIVER_EMULATOR_EXTENTS_H_

#include "base/dlist.h"
#include "driver/emulator/ranges.h"

// Each extent has a tick, from which it may be used. A merged one has the later tick.
typedef struct emu_extents {
  emu_node *tree;    // Weighted by size.
  tl_dlist by_tick;  // Oldest first.
} emu_extents;

void tl_emu_extents_init(emu_extents *set);
void tl_emu_extents_clear(emu_extents *set);

// `tick` is no lower than any before. False if there is no memory to remember the extent.
bool tl_emu_extents_add(emu_extents *set, uint64_t start, uint64_t size, uint64_t tick);

// The address of `size` bytes from the lowest extent that fits. 0 if there is none, or if its tick
// is after `tick`.
uint64_t tl_emu_extents_alloc(emu_extents *set, uint64_t size, uint64_t tick);

// Removes the oldest extent, unless its tick is after `tick`.
bool tl_emu_extents_pop_oldest(emu_extents *set, uint64_t tick, emu_range *out_range);

#endif  // DRIVER_EMULATOR_EXTENTS_H_
