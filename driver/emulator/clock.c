#include "driver/emulator/clock.h"

#include <stdlib.h>

#include "base/math.h"

struct emu_clock {
  uint32_t refs, count;
  uint64_t ticks[];
};

uint64_t tl_emu_seen(const emu_stamp *stamp, uint32_t slot) {
  if (slot == stamp->at.slot) {
    return stamp->at.tick;
  }
  return stamp->clock && slot < stamp->clock->count ? stamp->clock->ticks[slot] : 0;
}

static uint32_t slots_of(const emu_stamp *stamp) {
  return tl_max(stamp->at.slot + 1, stamp->clock ? stamp->clock->count : 0);
}

static bool has_news(const emu_stamp *stamp, const emu_stamp *other) {
  for (uint32_t slot = 0, count = slots_of(other); slot < count; slot++) {
    if (tl_emu_seen(other, slot) > tl_emu_seen(stamp, slot)) {
      return true;
    }
  }
  return false;
}

bool tl_emu_stamp_join(emu_stamp *stamp, const emu_stamp *other) {
  if (!has_news(stamp, other)) {
    return true;
  }
  const uint32_t count = tl_max(slots_of(stamp), slots_of(other));
  emu_clock *clock = stamp->clock;
  if (!clock || clock->refs > 1 || clock->count < count) {
    clock = malloc(sizeof *clock + count * sizeof clock->ticks[0]);
    if (!clock) {
      return false;
    }
    clock->refs = 1;
    clock->count = count;
  }
  for (uint32_t slot = 0; slot < count; slot++) {
    clock->ticks[slot] = tl_max(tl_emu_seen(stamp, slot), tl_emu_seen(other, slot));
  }
  if (clock != stamp->clock) {
    tl_emu_stamp_release(stamp);
    stamp->clock = clock;
  }
  return true;
}

emu_stamp tl_emu_stamp_copy(const emu_stamp *stamp) {
  if (stamp->clock) {
    stamp->clock->refs++;
  }
  return *stamp;
}

void tl_emu_stamp_release(emu_stamp *stamp) {
  if (stamp->clock && --stamp->clock->refs == 0) {
    free(stamp->clock);
  }
  stamp->clock = NULL;
}
