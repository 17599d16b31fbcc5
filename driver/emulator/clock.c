#include "driver/emulator/clock.h"

#include <stdlib.h>

#include "base/math.h"

struct emu_clock {
  uint32_t refs, count;
  uint64_t ticks[];
};

uint64_t tl_emu_seen(const emu_timestamp *timestamp, uint32_t slot) {
  if (slot == timestamp->at.slot) {
    return timestamp->at.tick;
  }
  return timestamp->clock && slot < timestamp->clock->count ? timestamp->clock->ticks[slot] : 0;
}

static uint32_t slots_of(const emu_timestamp *timestamp) {
  return tl_max(timestamp->at.slot + 1, timestamp->clock ? timestamp->clock->count : 0);
}

static bool is_behind(const emu_timestamp *timestamp, const emu_timestamp *other) {
  for (uint32_t slot = 0, count = slots_of(other); slot < count; slot++) {
    if (tl_emu_seen(other, slot) > tl_emu_seen(timestamp, slot)) {
      return true;
    }
  }
  return false;
}

bool tl_emu_timestamp_join(emu_timestamp *timestamp, const emu_timestamp *other) {
  if (!is_behind(timestamp, other)) {
    return true;
  }
  const uint32_t count = tl_max(slots_of(timestamp), slots_of(other));
  emu_clock *clock = timestamp->clock;
  if (!clock || clock->refs > 1 || clock->count < count) {
    clock = malloc(sizeof *clock + count * sizeof clock->ticks[0]);
    if (!clock) {
      return false;
    }
    clock->refs = 1;
    clock->count = count;
  }
  for (uint32_t slot = 0; slot < count; slot++) {
    clock->ticks[slot] = tl_max(tl_emu_seen(timestamp, slot), tl_emu_seen(other, slot));
  }
  if (clock != timestamp->clock) {
    tl_emu_timestamp_release(timestamp);
    timestamp->clock = clock;
  }
  return true;
}

emu_timestamp tl_emu_timestamp_copy(const emu_timestamp *timestamp) {
  if (timestamp->clock) {
    timestamp->clock->refs++;
  }
  return *timestamp;
}

void tl_emu_timestamp_release(emu_timestamp *timestamp) {
  if (timestamp->clock && --timestamp->clock->refs == 0) {
    free(timestamp->clock);
  }
  timestamp->clock = NULL;
}
