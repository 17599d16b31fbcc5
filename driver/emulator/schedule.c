// Hostile schedules. Every delay is bounded, so work that is only polled completes too.
#include "driver/emulator/streams.h"

#define MICROSECOND ((uint64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)

// How many of the machine's operations one stream is starved for.
#define STARVED_OPERATIONS 256

static uint64_t draw(uint64_t purpose, uint64_t index) {
  return tl_emu_mix(tl_emu_mix(tl_emu_mix(tl_emu.settings.seed) + purpose) + index);
}

tl_emulator_schedule tl_emu_schedule_for(uint64_t stream_number) {
  const tl_emulator_schedule schedule = tl_emu.settings.schedule;
  return schedule == TL_EMULATOR_HOSTILE ? TL_EMULATOR_EAGER + draw(0, stream_number) % 4
                                         : schedule;
}

static bool is_starved(const emu_stream *stream, uint64_t serial) {
  uint32_t rank = 0;
  uint32_t rivals = 0;
  for (uint32_t slot = 1; slot < tl_emu_slot_end(); slot++) {
    const emu_stream *other = tl_emu_slot_stream(slot);
    if (other != stream && !other->destroyed && other->schedule == TL_EMULATOR_STARVE) {
      rivals++;
      rank += slot < stream->issued.at.slot;
    }
  }
  return draw(0, ~(serial / STARVED_OPERATIONS)) % (rivals + 1) == rank;
}

void tl_emu_schedule(const emu_stream *stream, emu_op *op) {
  if (stream->schedule == TL_EMULATOR_EAGER) {
    return;
  }
  const uint64_t random = draw(op->timestamp.at.slot, op->timestamp.at.tick);
  if (stream->schedule == TL_EMULATOR_STALLS) {
    op->stall_ns = random % 8 == 0 ? random / 8 % (200 * MICROSECOND) : 0;
  } else if (stream->schedule == TL_EMULATOR_LATE) {
    op->not_before = tl_emu_now() + MILLISECOND + random % (2 * MILLISECOND);
  } else if (is_starved(stream, op->serial)) {
    op->not_before = tl_emu_now() + 10 * MILLISECOND;
  }
}
