// Where an operation came from: a submission, its commands and their buffers. Findings name them.
#ifndef DRIVER_EMULATOR_ORIGINS_H_
#define DRIVER_EMULATOR_ORIGINS_H_

#include "driver/checker.h"
#include "driver/emulator/ranges.h"
#include "tideline/types.h"

// Shared by reference count. Everything here accepts NULL.
typedef struct emu_origin emu_origin;

// That of the work which this thread issues now.
emu_origin *tl_emu_present_origin(void);
emu_origin *tl_emu_origin_retain(emu_origin *origin);
void tl_emu_origin_release(emu_origin *origin);

// Whether one of its commands names the byte, and then the number of that buffer. See asked.h.
bool tl_emu_origin_names(const emu_origin *origin, uint64_t byte, uint64_t *out_buffer);

// Such as ` (submission "decode", command 3, buffer "keys")`, for its access to a byte; or empty.
typedef struct emu_origin_text {
  char text[2 * TL_LABEL_SIZE + 56];
} emu_origin_text;
emu_origin_text tl_emu_origin_text(const emu_origin *origin, uint64_t byte, bool write);

// One missing wait can make many operations race. True for all but the first between two
// submissions.
bool tl_emu_race_is_known(const emu_origin *a, const emu_origin *b);

void tl_emu_set_origin(uint64_t id, const char *label, const tl_origin_range *ranges, size_t count);

#endif  // DRIVER_EMULATOR_ORIGINS_H_
