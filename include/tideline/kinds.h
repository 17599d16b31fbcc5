// Kinds of memory: what each allows, host pointers, imports, and prefetch.
#ifndef TIDELINE_KINDS_H_
#define TIDELINE_KINDS_H_

#include "tideline/status.h"

// A pool has one of the first three.
typedef enum tl_memory_kind {
  TL_MEMORY_DEVICE = 0,
  // Managed memory, which moves to whoever touches it. A device without concurrent managed access
  // uses mapped pinned memory instead.
  TL_MEMORY_HOST_SHARED = 1,
  TL_MEMORY_PINNED_HOST = 2,
  TL_MEMORY_IMPORTED_HOST = 3,
  TL_MEMORY_IMPORTED_DEVICE = 4,
} tl_memory_kind;

// ---- What a kind allows ----

typedef enum tl_memory_usage {
  TL_USAGE_TRANSFER = 1 << 0,  // Fills, copies, uploads and downloads.
  TL_USAGE_DISPATCH = 1 << 1,  // Kernels.
  TL_USAGE_MAP = 1 << 2,       // The host reads or writes it in place.
} tl_memory_usage;

// No kind is both host-local and device-local.
typedef enum tl_memory_property {
  TL_PROPERTY_DEVICE_LOCAL = 1 << 0,
  TL_PROPERTY_HOST_LOCAL = 1 << 1,
  TL_PROPERTY_DEVICE_VISIBLE = 1 << 2,
  TL_PROPERTY_HOST_VISIBLE = 1 << 3,
  TL_PROPERTY_MANAGED = 1 << 4,  // The driver moves it, so a prefetch has an effect.
} tl_memory_property;

typedef enum tl_memory_compatibility {
  TL_COMPATIBLE_ALLOCATE = 1 << 0,
  TL_COMPATIBLE_IMPORT = 1 << 1,
  TL_COMPATIBLE_EXPORT_DEVICE = 1 << 2,  // tl_buffer_address()
  TL_COMPATIBLE_EXPORT_HOST = 1 << 3,    // tl_buffer_map()
  TL_COMPATIBLE_TRANSFER = 1 << 4,
  TL_COMPATIBLE_DISPATCH = 1 << 5,
  TL_COMPATIBLE_LOW_PERFORMANCE = 1 << 6,  // Kernels reach it across the bus.
} tl_memory_compatibility;

typedef struct tl_memory_info {
  size_t struct_size;
  uint32_t properties;     // tl_memory_property
  uint32_t compatibility;  // tl_memory_compatibility. 0 if the kind cannot serve the usage.
  const char *reason;      // What the memory is on this device, and why. It is never freed.
} tl_memory_info;

// `usage` is a set of tl_memory_usage, and 0 asks for all that the kind allows. Set
// out_info->struct_size first.
TL_API tl_status tl_device_query_memory(tl_device *device, tl_memory_kind kind, uint32_t usage,
                                        tl_memory_info *out_info);

// ---- Text ----

typedef enum tl_flag_set {
  TL_FLAGS_KIND = 0,  // One tl_memory_kind, not a set.
  TL_FLAGS_USAGE = 1,
  TL_FLAGS_PROPERTY = 2,
  TL_FLAGS_COMPATIBILITY = 3,
} tl_flag_set;

// Room for the text of any value.
#define TL_FLAGS_TEXT_SIZE 128

// Writes names such as "transfer|dispatch", or "none". TL_OUT_OF_RANGE if `size` is too small.
TL_API tl_status tl_flags_format(tl_flag_set set, uint32_t value, size_t size, char *out_text);

// The reverse. Letter case and spaces around names do not matter, and '_' may stand for '-'.
TL_API tl_status tl_flags_parse(tl_flag_set set, const char *text, uint32_t *out_value);

// ---- Host pointers ----

// The host's pointer to a host-visible buffer or view, which is NULL for zero bytes. It lasts until
// the buffer is freed, and there is no unmap. The call never blocks: the caller orders its reads
// and writes against submitted work, and may write a new buffer at once. Fails like
// tl_buffer_address(), and with TL_UNSUPPORTED for memory that the host cannot see.
//
// Map managed memory again each time that the host comes back to it, so that the next matmul
// prefetches it.
TL_API tl_status tl_buffer_map(tl_buffer *buffer, void **out_pointer);

// ---- Imports ----

typedef enum tl_import_flags {
  TL_IMPORT_READ_ONLY = 1 << 0,  // Commands that would write the buffer are refused.
} tl_import_flags;

typedef void (*tl_release_callback)(void *user_data);

typedef struct tl_import {
  size_t struct_size;
  tl_memory_kind kind;  // TL_MEMORY_IMPORTED_HOST or TL_MEMORY_IMPORTED_DEVICE.
  uint32_t usage;       // tl_memory_usage, which is checked against the kind.
  uint64_t flags;       // tl_import_flags
  void *pointer;        // With any alignment. It may be NULL for zero bytes.
  uint64_t size;
  // May be NULL. It runs once, with no lock held, after the buffer has been freed or released and
  // its last use has completed. The memory is the caller's again from then on. tl_device_close()
  // waits for the calls that are due. It does not run for an import that was refused.
  tl_release_callback release;
  void *release_data;
} tl_import;

// Makes a buffer of the caller's memory. A host range is pinned while it is imported. A device
// range must lie within one allocation of this device, and work that made or fills it must have
// completed or be on the stream of the queue that uses it.
//
// A range that overlaps a live import is refused with TL_INVALID_STATE; take a view instead. An
// import lives until it is freed, or is released and no list references it. After that, a call for
// its range blocks until its last use has completed and it has been unpinned. If that takes half
// a second while any queue's stream is being captured, the call is refused with TL_INVALID_STATE.
TL_API tl_status tl_buffer_import(tl_device *device, const tl_import *import,
                                  tl_buffer **out_buffer);

// ---- Prefetch ----

typedef enum tl_prefetch_target {
  TL_PREFETCH_TO_DEVICE = 0,
  TL_PREFETCH_TO_HOST = 1,
} tl_prefetch_target;

// Moves managed memory ahead of its use. It is a hint: for any other memory, or when the driver
// refuses it, it is skipped and counted. Matmuls prefetch their own operands.
TL_API tl_status tl_list_prefetch(tl_list *list, tl_buffer *buffer, uint64_t offset, uint64_t size,
                                  tl_prefetch_target target);

#endif  // TIDELINE_KINDS_H_
