#include "driver/emulator/handles.h"

#include <stdlib.h>

// From the top, a handle is a generation (32 bits), an index (24), an ordinal (4) and a kind (4).
#define MAX_ENTRIES (1u << 24)

typedef struct entry {
  emu_object *object;  // NULL while it is on the free list.
  uint32_t generation;
  uint32_t next_free;
} entry;

// These outlast a reset, so that a handle of an earlier machine is stale too.
static entry *entries;
static uint32_t capacity, first_free;

static const char *const kind_names[] = {NULL,
                                         "stream",
                                         "event",
                                         "pool",
                                         "module",
                                         "function",
                                         "graph",
                                         "graph node",
                                         "executable graph",
                                         "physical allocation",
                                         "captured graph",
                                         "user object"};

static emu_kind kind_of(const void *handle) { return (uintptr_t)handle & 15; }
static uint32_t ordinal_of(const void *handle) { return (uintptr_t)handle >> 4 & 15; }
static uint32_t index_of(const void *handle) { return (uintptr_t)handle >> 8 & (MAX_ENTRIES - 1); }

static void count(const emu_object *object, int change) {
  tl_emulator_ledger *ledger = &object->device->ledger;
  const emu_kind kind = kind_of(object->handle);
  ledger->streams += kind == EMU_STREAM ? change : 0;
  ledger->events += kind == EMU_EVENT ? change : 0;
  ledger->pools += kind == EMU_POOL ? change : 0;
  ledger->modules += kind == EMU_MODULE ? change : 0;
  ledger->graphs += kind == EMU_GRAPH || kind == EMU_EXECUTABLE ? change : 0;
}

static bool grow(void) {
  const uint32_t larger = capacity ? capacity * 2 : 256;
  entry *grown = larger <= MAX_ENTRIES ? realloc(entries, larger * sizeof *grown) : NULL;
  if (!grown) {
    return false;
  }
  for (uint32_t i = capacity; i < larger; i++) {
    grown[i] = (entry){.next_free = i + 1};
  }
  entries = grown;
  capacity = larger;
  return true;
}

CUresult tl_emu_handle_open(emu_object *object, emu_kind kind, emu_device *device) {
  if (first_free == capacity && !grow()) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  const uint32_t index = first_free;
  entry *item = &entries[index];
  first_free = item->next_free;
  item->object = object;
  object->device = device;
  object->handle =
      (void *)((uintptr_t)++item->generation << 32 | index << 8 | device->ordinal << 4 | kind);
  count(object, 1);
  return CUDA_SUCCESS;
}

void tl_emu_handle_close(const emu_object *object) {
  const uint32_t index = index_of(object->handle);
  entries[index].object = NULL;
  entries[index].next_free = first_free;
  first_free = index;
  count(object, -1);
}

bool tl_emu_handle_is(const void *handle, emu_kind kind) {
  const uint32_t index = index_of(handle);
  const uintptr_t generation = (uintptr_t)handle >> 32;
  return kind_of(handle) == kind && index < capacity && generation != 0 &&
         generation <= entries[index].generation;
}

void *tl_emu_handle_find(const void *handle, emu_kind kind) {
  emu_object *object = tl_emu_handle_is(handle, kind) ? entries[index_of(handle)].object : NULL;
  return object && object->handle == handle ? object : NULL;
}

CUresult tl_emu_handle_refuse(const void *handle, emu_kind kind) {
  const bool stale = tl_emu_handle_is(handle, kind);
  const uint32_t ordinal = ordinal_of(handle);
  if (stale && ordinal < tl_emu.device_count) {
    EMU_TRY(tl_emu.devices[ordinal].lost);
  }
  return EMU_REFUSE(CUDA_ERROR_INVALID_HANDLE, TL_FINDING_BAD_HANDLE, "%s 0x%" PRIxPTR " %s",
                    kind_names[kind], (uintptr_t)handle,
                    stale ? "has been destroyed" : "was never created");
}

void tl_emu_handles_sweep(emu_device *device, emu_kind kind, void (*destroy)(void *object)) {
  uint32_t leaked = 0;
  for (uint32_t i = 0; i < capacity; i++) {
    emu_object *object = entries[i].object;
    if (object && object->device == device && kind_of(object->handle) == kind) {
      leaked++;
      destroy(object);
    }
  }
  if (leaked) {
    tl_emu_report(TL_FINDING_LEAK, "device %u was released with %u %s%s still alive",
                  device->ordinal, leaked, kind_names[kind], leaked == 1 ? "" : "s");
  }
}
