// Staged transfers that have been declared, so that a missing wait for one is found whenever the
// library's threads happen to carry it out.
#include <stdlib.h>

#include "driver/emulator/memory.h"

// Beyond this the oldest is forgotten, as when the program never looks at a stream's progress.
#define MAX_TRANSFERS 1024

typedef struct transfer {
  tl_dlist link;
  emu_timestamp timestamp;  // What it follows on its stream.
  emu_access access;
  bool issued;
  uint64_t last_serial;  // Of the operations that can race with it.
} transfer;

static tl_dlist transfers = {&transfers, &transfers};
static size_t transfer_count;

#define EACH_TRANSFER(name)       \
  TL_DLIST_EACH(link, &transfers) \
  for (transfer * (name) = TL_CONTAINER(link, transfer, link); name; (name) = NULL)

static void forget(transfer *item) {
  tl_dlist_remove(&item->link);
  tl_emu_timestamp_release(&item->timestamp);
  tl_emu_origin_release(item->access.origin);
  free(item);
  transfer_count--;
}

static void forget_those_past(void) {
  uint64_t oldest = tl_emu.serial + 1;
  for (uint32_t slot = 1; slot < tl_emu_slot_end(); slot++) {
    const emu_op *op = tl_emu_slot_stream(slot)->first;
    oldest = op ? tl_min(oldest, op->serial) : oldest;
  }
  EACH_TRANSFER(item) {
    if (item->last_serial < oldest || transfer_count > MAX_TRANSFERS) {
      forget(item);
    }
  }
}

void tl_emu_declare_transfer(CUstream handle, uint64_t address, uint64_t width, uint64_t rows,
                             uint64_t pitch, bool write) {
  EMU_LOCKED();
  emu_stream *stream = tl_emu_handle_find(handle, EMU_STREAM);
  emu_range range;
  transfer *item = stream && tl_emu_strided(address, width, rows, pitch, &range) &&
                           tl_emu_timestamp_join(&stream->issued, &tl_emu.host)
                       ? malloc(sizeof *item)
                       : NULL;
  if (!item) {
    return;
  }
  *item = (transfer){.timestamp = tl_emu_timestamp_copy(&stream->issued),
                     .access = {&item->timestamp, write ? "an upload" : "a download", range, write,
                                tl_emu_origin_retain(tl_emu_present_origin())},
                     .last_serial = UINT64_MAX};
  if (!tl_emu_history_check(&item->access, false)) {
    (void)tl_emu_transfers_check(&item->access, tl_emu.serial + 1);
  }
  tl_dlist_append(&transfers, &item->link);
  transfer_count++;
  forget_those_past();
}

void tl_emu_end_transfers(uint64_t id, bool failed) {
  EMU_LOCKED();
  EACH_TRANSFER(item) {
    const bool own = tl_emu_origin_id(item->access.origin) == id;
    item->issued |= own;
    if (own && failed) {
      forget(item);
    }
  }
}

void tl_emu_observe(CUstream handle) {
  EMU_LOCKED();
  const emu_stream *stream = tl_emu_handle_find(handle, EMU_STREAM);
  if (!stream || !transfer_count) {
    return;
  }
  EACH_TRANSFER(item) {
    if (item->issued && item->timestamp.at.slot == stream->issued.at.slot) {
      item->last_serial = tl_min(item->last_serial, tl_emu.serial);
    }
  }
  forget_those_past();
}

void tl_emu_note_alloc(uint64_t address, uint64_t size) {
  EMU_LOCKED();
  const emu_range range = tl_emu_dense(address, size);
  EACH_TRANSFER(item) {
    if (size && tl_emu_overlap(&range, &item->access.range, &(uint64_t){0})) {
      item->last_serial = tl_min(item->last_serial, tl_emu.serial);
    }
  }
}

bool tl_emu_transfers_check(const emu_access *access, uint64_t serial) {
  EACH_TRANSFER(item) {
    if (serial <= item->last_serial && access->timestamp->at.slot != item->timestamp.at.slot &&
        (access->write || item->access.write) &&
        !tl_emu_is_after(&item->timestamp, access->timestamp->at) &&
        tl_emu_overlap(&access->range, &item->access.range, &(uint64_t){0})) {
      tl_emu_report_race(access, &item->access, false);
      return true;
    }
  }
  return false;
}

void tl_emu_transfers_reset(void) {
  EACH_TRANSFER(item) { forget(item); }
}
