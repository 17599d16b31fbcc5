// What each kind of memory is on a device, and what it allows.
#ifndef POOL_CORE_KIND_H_
#define POOL_CORE_KIND_H_

#include "driver/context.h"
#include "tideline/kinds.h"

// How the library has to treat a buffer's memory. Device memory from an ordinary pool has none.
typedef enum tl_traits {
  TL_TRAIT_HOST_VISIBLE = 1 << 0,
  TL_TRAIT_HOST_RESIDENT = 1 << 1,  // The driver copies between two of these synchronously.
  TL_TRAIT_MANAGED = 1 << 2,
  TL_TRAIT_AUTO_PREFETCH = 1 << 3,  // Also on what stands in for managed memory, to count skips.
  TL_TRAIT_IMPORTED = 1 << 4,
  TL_TRAIT_READ_ONLY = 1 << 5,
  TL_TRAIT_ELASTIC = 1 << 6,
  TL_TRAIT_GROWABLE = 1 << 7,
} tl_traits;

// `kind` is known.
uint8_t tl_kind_traits(const tl_capabilities *caps, tl_memory_kind kind);

// Refuses an unknown kind or usage. Leaves `struct_size` zero.
tl_status tl_kind_query(const tl_capabilities *caps, tl_memory_kind kind, uint32_t usage,
                        tl_memory_info *out_info);

// Refuses `call` unless the kind and usage allow `needed`, which is one tl_memory_compatibility.
tl_status tl_kind_require(const char *call, const tl_capabilities *caps, tl_memory_kind kind,
                          uint32_t usage, uint32_t needed);

// Fails `call` with the kind, the usage, what they do not allow, and what the kind does.
tl_status tl_kind_refuse(const char *call, const tl_capabilities *caps, tl_memory_kind kind,
                         uint32_t usage, uint32_t needed);

#endif  // POOL_CORE_KIND_H_
