// A semaphore's latest signals, and what a wait for each of them follows.
#include <stdlib.h>
#include <string.h>

#include "driver/emulator/asked.h"

// A wait for an older one follows all of the older ones.
enum { SIGNALS_KEPT = 64 };

typedef struct emu_signal {
  uint64_t value;
  emu_timestamp after;
} emu_signal;

struct tl_signal_log {
  emu_signal older;  // All that are no longer kept, as one; at first the initial value.
  size_t count;
  emu_signal *kept;  // By rising value. NULL before the first.
};

tl_signal_log *tl_emu_new_signal_log(uint64_t initial_value) {
  tl_signal_log *log = calloc(1, sizeof *log);
  if (log) {
    log->older.value = initial_value;
  }
  return log;
}

// The place of the lowest signal of at least `value`.
static size_t place_of(const tl_signal_log *log, uint64_t value) {
  size_t place = log->count;
  while (place > 0 && log->kept[place - 1].value >= value) {
    place--;
  }
  return place;
}

static bool forget_oldest(tl_signal_log *log) {
  const bool joined = tl_emu_timestamp_join(&log->older.after, &log->kept[0].after);
  log->older.value = log->kept[0].value;
  tl_emu_timestamp_release(&log->kept[0].after);
  memmove(log->kept, log->kept + 1, --log->count * sizeof *log->kept);
  return joined;
}

// Makes it if it is new. NULL with no host memory.
static emu_signal *signal_of(tl_signal_log *log, uint64_t value) {
  if (!log->kept && !(log->kept = malloc(SIGNALS_KEPT * sizeof *log->kept))) {
    return NULL;
  }
  if (log->count == SIGNALS_KEPT && !forget_oldest(log)) {
    return NULL;
  }
  if (value <= log->older.value) {
    return &log->older;
  }
  const size_t place = place_of(log, value);
  if (place == log->count || log->kept[place].value != value) {
    memmove(log->kept + place + 1, log->kept + place, (log->count++ - place) * sizeof *log->kept);
    log->kept[place] = (emu_signal){.value = value};
  }
  return &log->kept[place];
}

void tl_emu_note_signal(CUstream handle, tl_signal_log *log, uint64_t value) {
  EMU_LOCKED();
  emu_stream *stream = handle ? tl_emu_handle_find(handle, EMU_STREAM) : NULL;
  emu_signal *signal = log ? signal_of(log, value) : NULL;
  if (!signal ||
      !tl_emu_timestamp_join(&signal->after, stream ? tl_emu_asked_end(stream) : &tl_emu.caller)) {
    tl_emu_asked_give_up();
  }
}

void tl_emu_follow_signal(CUstream handle, const tl_signal_log *log, uint64_t value) {
  EMU_LOCKED();
  const size_t place = log ? place_of(log, value) : 0;
  if (log && value <= log->older.value) {
    tl_emu_asked_follow(handle, &log->older.after);
  } else if (log && place < log->count) {
    tl_emu_asked_follow(handle, &log->kept[place].after);
  }
}

void tl_emu_free_signal_log(tl_signal_log *log) {
  EMU_LOCKED();
  for (size_t i = 0; i < log->count; i++) {
    tl_emu_timestamp_release(&log->kept[i].after);
  }
  tl_emu_timestamp_release(&log->older.after);
  free(log->kept);
  free(log);
}
