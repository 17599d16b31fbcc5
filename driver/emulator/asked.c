// What the caller knows to be complete, and what each stream follows at its request.
#include "driver/emulator/asked.h"

#include <stdlib.h>

#include "driver/emulator/memory.h"

struct tl_snapshot {
  tl_dlist link;
  emu_timestamp known;
};

static tl_dlist snapshots = {&snapshots, &snapshots};  // The oldest, which knows least, is first.
static bool gave_up;

void tl_emu_asked_give_up(void) { gave_up = true; }
bool tl_emu_asked_is_whole(void) { return !gave_up; }

const emu_timestamp *tl_emu_asked_end(emu_stream *stream) {
  stream->asked.at = stream->issued.at;
  return &stream->asked;
}

void tl_emu_asked_follow(CUstream handle, const emu_timestamp *timestamp) {
  emu_stream *stream = handle ? tl_emu_handle_find(handle, EMU_STREAM) : NULL;
  if (stream) {
    gave_up |= !tl_emu_timestamp_join(&stream->asked, timestamp);
  } else if (!handle) {
    gave_up |= !tl_emu_timestamp_join(&tl_emu.caller, timestamp);
  }
}

uint64_t tl_emu_asked_floor(uint32_t slot) {
  return tl_emu_seen(tl_dlist_empty(&snapshots)
                         ? &tl_emu.caller
                         : &TL_CONTAINER(snapshots.next, tl_snapshot, link)->known,
                     slot);
}

void tl_emu_asked_reset(void) {
  tl_emu_timestamp_release(&tl_emu.caller);
  gave_up = false;
}

void tl_emu_observe(CUstream handle) {
  EMU_LOCKED();
  emu_stream *stream = handle ? tl_emu_handle_find(handle, EMU_STREAM) : NULL;
  tl_emu_asked_follow(NULL, stream ? tl_emu_asked_end(stream) : &tl_emu.host);
}

void tl_emu_follow_actual(CUstream handle) {
  EMU_LOCKED();
  const emu_stream *stream = tl_emu_handle_find(handle, EMU_STREAM);
  if (stream) {
    tl_emu_asked_follow(handle, &stream->issued);
    tl_emu_asked_follow(handle, &tl_emu.host);
  }
}

tl_snapshot *tl_emu_take_snapshot(void) {
  tl_snapshot *snapshot = malloc(sizeof *snapshot);
  EMU_LOCKED();
  if (snapshot) {
    snapshot->known = tl_emu_timestamp_copy(&tl_emu.caller);
    tl_dlist_append(&snapshots, &snapshot->link);
  }
  return snapshot;
}

void tl_emu_follow_snapshot(CUstream handle, const tl_snapshot *snapshot) {
  EMU_LOCKED();
  tl_emu_asked_follow(handle, snapshot ? &snapshot->known : &tl_emu.caller);
}

void tl_emu_free_snapshot(tl_snapshot *snapshot) {
  EMU_LOCKED();
  tl_dlist_remove(&snapshot->link);
  tl_emu_timestamp_release(&snapshot->known);
  free(snapshot);
}

// It stands for the host's copies, which any thread may make, at their place on the stream.
typedef struct transfer_op {
  emu_op op;
  emu_range range;
  uint64_t buffer;
  bool write;
} transfer_op;

static void check_transfer(emu_op *op) {
  const transfer_op *transfer = (const transfer_op *)op;
  // The caller can be past it already only if it has failed, and then it copies nothing.
  if (!tl_emu_is_after(&tl_emu.caller, op->timestamp.at)) {
    tl_emu_history_check_asked(op, &transfer->range, transfer->write, transfer->buffer);
  }
}

void tl_emu_note_transfer(CUstream handle, const void *host, uint64_t width, uint64_t rows,
                          uint64_t pitch, bool write) {
  EMU_LOCKED();
  emu_stream *stream = tl_emu_handle_find(handle, EMU_STREAM);
  emu_range range;
  transfer_op *transfer = stream && !stream->object.device->lost &&
                                  tl_emu_strided((uintptr_t)host, width, rows, pitch, &range)
                              ? tl_emu_op_create(stream, sizeof *transfer)
                              : NULL;
  if (transfer) {
    *transfer = (transfer_op){{.run = check_transfer, .what = write ? "a download" : "an upload"},
                              range,
                              tl_emu_buffer_at(range.start),
                              write};
    tl_emu_enqueue(stream, &transfer->op);
  }
}
