// The order that the caller has asked for. See driver/checker.h, whose calls these are.
#ifndef DRIVER_EMULATOR_ASKED_H_
#define DRIVER_EMULATOR_ASKED_H_

#include "driver/emulator/streams.h"

// ---- asked.c ----

// The end of the stream, and all that the caller has ordered before it.
const emu_timestamp *tl_emu_asked_end(emu_stream *stream);

// Orders the later work of a stream, or with NULL all that is submitted later, after `timestamp`.
void tl_emu_asked_follow(CUstream handle, const emu_timestamp *timestamp);

// With no host memory a part of the order is lost, and so it is not checked again until a reset.
void tl_emu_asked_give_up(void);
bool tl_emu_asked_is_whole(void);

// The last tick of the slot that all work which is not yet on a stream will follow.
uint64_t tl_emu_asked_floor(uint32_t slot);
void tl_emu_asked_reset(void);

void tl_emu_observe(CUstream handle);
void tl_emu_follow_actual(CUstream handle);
tl_snapshot *tl_emu_take_snapshot(void);
void tl_emu_follow_snapshot(CUstream handle, const tl_snapshot *snapshot);
void tl_emu_free_snapshot(tl_snapshot *snapshot);
void tl_emu_note_transfer(CUstream handle, const void *host, uint64_t width, uint64_t rows,
                          uint64_t pitch, bool write);

// ---- signals.c ----

tl_signal_log *tl_emu_new_signal_log(uint64_t initial_value);
void tl_emu_note_signal(CUstream handle, tl_signal_log *log, uint64_t value);
void tl_emu_follow_signal(CUstream handle, const tl_signal_log *log, uint64_t value);
void tl_emu_free_signal_log(tl_signal_log *log);

// ---- buffers.c ----

void tl_emu_note_alloc(CUstream handle, uint64_t address, uint64_t size);
void tl_emu_follow_alloc(CUstream handle, uint64_t address);

// An event is being recorded on the stream.
void tl_emu_buffers_fence(emu_stream *stream);

// The number of the latest alloc that had this address, or 0.
uint64_t tl_emu_buffer_at(uint64_t address);

// Forgets the buffers that start in the range.
void tl_emu_buffers_forget(const emu_range *range);

#endif  // DRIVER_EMULATOR_ASKED_H_
