// Device allocations and host registrations, and the checks on every access to them.
//
// A block is seen in two ways. It is *live* from the call that makes it to the call that frees it,
// which is what later calls are checked against. It is *mapped* from when its alloc runs to when
// its free runs, which is what running operations are checked against.
#ifndef DRIVER_EMULATOR_MEMORY_H_
#define DRIVER_EMULATOR_MEMORY_H_

#include "driver/emulator/streams.h"

#define EMU_ALIGNMENT 256

typedef struct emu_pool emu_pool;

typedef struct emu_block {
  emu_node live, mapped;  // The same range, in the two trees.
  tl_dlist link;          // In the list of all blocks.
  uint32_t refs;          // One until its free has run, and one until its alloc has.
  bool is_mapped;
  bool is_host;
  bool is_managed;      // It takes none of the device's memory, and the host may have written it.
  bool is_host_alloc;   // Host memory from the arena, and not a registration.
  bool is_reservation;  // Addresses alone, of which only the mappings are memory.
  unsigned host_flags;
  emu_device *device;
  emu_pool *pool;  // While it is live, if it came from one.
  emu_epoch allocated;
  uint64_t alloc_serial;
  uint64_t free_serial;  // UINT64_MAX while it is live.
  uint32_t freed_by;     // A slot.
  uint8_t poisoned[];    // Of device memory: a bit for each granule that has been touched.
} emu_block;

// ---- blocks.c ----

typedef enum emu_backing { EMU_ON_DEVICE, EMU_ON_HOST, EMU_UNBACKED } emu_backing;

// A live block that is not mapped yet, counted in the ledger. NULL if there is no memory.
emu_block *tl_emu_block_create(emu_device *device, uint64_t address, uint64_t size,
                               emu_backing backing);
void tl_emu_block_map(emu_block *block);
void tl_emu_block_release(emu_block *block);

// Ends a block's life, and leaves the caller with that reference.
void tl_emu_block_free(emu_block *block, uint32_t slot);

// Unmaps a freed block and releases it. With a timestamp, it reports the accesses that do not come
// before the free.
void tl_emu_block_unmap(emu_block *block, const emu_timestamp *timestamp, const char *what);

// The lowest live block that shares a byte with the range, or NULL.
emu_block *tl_emu_block_find(const emu_range *range);
bool tl_emu_block_is_mapped(const emu_range *range);

// Checks a call's device range against the live blocks.
CUresult tl_emu_check_device_range(const emu_stream *stream, uint64_t address, uint64_t size);

// Checks and records a running operation's access. False if it is not valid memory.
bool tl_emu_access(emu_op *op, const emu_range *range, bool write, bool is_kernel);

// Fills with NaNs the granules of `whole` that the range touches for the first time. `touched` has
// tl_emu_poison_bytes() bytes, zero at first.
size_t tl_emu_poison_bytes(uint64_t size);
void tl_emu_poison(uint8_t *touched, const emu_range *whole, const emu_range *range);

void tl_emu_blocks_sweep(emu_device *device, void (*destroy)(emu_block *block));
void tl_emu_blocks_reset(void);

// ---- memory.c ----

// The address space that a block of device memory takes.
static inline uint64_t tl_emu_padded_size(uint64_t size) {
  return tl_round_up(size, EMU_ALIGNMENT);
}

// Addresses, and the device's memory, are handed out apart, as they are behind page tables.
uint64_t tl_emu_addresses_alloc(emu_device *device, uint64_t size);  // 0 if there are none.
void tl_emu_addresses_free(emu_device *device, uint64_t address, uint64_t size);
bool tl_emu_can_reserve(const emu_device *device, uint64_t size);
void tl_emu_reserve(emu_device *device, uint64_t size);

// Frees a live block now, and takes back its memory.
void tl_emu_discard(emu_block *block);

// The live device block that starts at `address`, for a call that frees it.
CUresult tl_emu_block_to_free(emu_device *device, uint64_t address, emu_block **out_block);

// Reports a free that does not follow its alloc. True if it does.
bool tl_emu_check_free_is_after_alloc(const emu_block *block, const emu_timestamp *timestamp);

void tl_emu_memory_close(emu_device *device);
void tl_emu_memory_reset(void);

// ---- pools.c ----

// Takes back a block that is being freed at `when`.
void tl_emu_pool_free_block(emu_block *block, emu_epoch when);

// Counts the frees that the host has seen. At a synchronise, also applies release thresholds.
void tl_emu_pools_reclaim(emu_device *device, bool synchronised);
void tl_emu_pools_close(emu_device *device);

// ---- history.c ----

typedef struct emu_access {
  const emu_timestamp *timestamp;
  const char *what;
  emu_range range;
  bool write;
  emu_origin *origin;
} emu_access;

// Reports that `access` is not ordered after `other`, whose timestamp needs only its slot.
void tl_emu_report_race(const emu_access *access, const emu_access *other, bool is_free);

// Reports a conflicting access that does not come before this one. True if there is one.
bool tl_emu_history_check(const emu_access *access, bool is_free);
void tl_emu_history_record(const emu_access *access);

// Both of those in the asked order, for a command's access to the buffer of this number. It reports
// only if the operation has had no finding.
void tl_emu_history_check_asked(emu_op *op, const emu_range *range, bool write, uint64_t buffer);

void tl_emu_history_forget(const emu_range *range);
void tl_emu_history_reset(void);

// ---- virtual.c ----

// Whether the rows of a range in a reservation were accessible by this serial. If not, it reports
// that, unless `what` is NULL.
bool tl_emu_virtual_check(const char *what, uint32_t slot, uint64_t serial, const emu_range *range);

// For a running access to such a range: checks it against those made through other mappings of the
// same memory, and poisons. True if it reported a race.
bool tl_emu_virtual_touch(const emu_access *access, bool quietly);

// The mapping at an address of a reservation. All zero if there is none.
emu_range tl_emu_mapping_at(uint64_t address, bool *out_accessible);

void tl_emu_virtual_close(emu_device *device);

#endif  // DRIVER_EMULATOR_MEMORY_H_
