// Vector clocks, which decide whether one operation happens before another. The host has slot 0,
// and each stream has a slot whose ticks count its operations.
#ifndef DRIVER_EMULATOR_CLOCK_H_
#define DRIVER_EMULATOR_CLOCK_H_

#include <stdbool.h>
#include <stdint.h>

#define EMU_HOST_SLOT 0

// Shared by reference count, and copied when a shared one changes. NULL is all zeros.
typedef struct emu_clock emu_clock;

// Names one operation, as in the FastTrack race detector. The zero epoch is before everything.
typedef struct emu_epoch {
  uint32_t slot;
  uint64_t tick;
} emu_epoch;

// An operation and all that happens before it. The clock's entry for its own slot is not used.
typedef struct emu_timestamp {
  emu_epoch at;
  emu_clock *clock;
} emu_timestamp;

// The last tick of `slot` that the timestamp covers.
uint64_t tl_emu_seen(const emu_timestamp *timestamp, uint32_t slot);

static inline bool tl_emu_is_after(const emu_timestamp *timestamp, emu_epoch epoch) {
  return tl_emu_seen(timestamp, epoch.slot) >= epoch.tick;
}

// Orders `timestamp` after `other`. False, with no change, if there is no memory.
bool tl_emu_timestamp_join(emu_timestamp *timestamp, const emu_timestamp *other);
emu_timestamp tl_emu_timestamp_copy(const emu_timestamp *timestamp);
void tl_emu_timestamp_release(emu_timestamp *timestamp);

#endif  // DRIVER_EMULATOR_CLOCK_H_
