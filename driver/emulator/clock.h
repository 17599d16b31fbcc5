// Vector clocks. The host has slot 0, and each stream a slot that counts its operations in ticks.
#ifndef DRIVER_EMULATOR_CLOCK_H_
#define DRIVER_EMULATOR_CLOCK_H_

#include <stdbool.h>
#include <stdint.h>

#define EMU_HOST_SLOT 0

// Shared by reference count, and copied when a shared one changes. NULL is all zeros.
typedef struct emu_clock emu_clock;

// One operation. The zero moment comes before everything.
typedef struct emu_moment {
  uint32_t slot;
  uint64_t tick;
} emu_moment;

// An operation and all that happens before it. The clock's entry for its own slot is not used.
typedef struct emu_stamp {
  emu_moment at;
  emu_clock *clock;
} emu_stamp;

// The last tick of `slot` that the stamp covers.
uint64_t tl_emu_seen(const emu_stamp *stamp, uint32_t slot);

static inline bool tl_emu_follows(const emu_stamp *stamp, emu_moment moment) {
  return tl_emu_seen(stamp, moment.slot) >= moment.tick;
}

// Makes `stamp` follow `other`. False, with no change, if there is no memory.
bool tl_emu_stamp_join(emu_stamp *stamp, const emu_stamp *other);
emu_stamp tl_emu_stamp_copy(const emu_stamp *stamp);
void tl_emu_stamp_release(emu_stamp *stamp);

#endif  // DRIVER_EMULATOR_CLOCK_H_
