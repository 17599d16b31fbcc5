// Stream captures, and the graphs that they make: a list of calls to make again.
#ifndef DRIVER_EMULATOR_CAPTURES_H_
#define DRIVER_EMULATOR_CAPTURES_H_

#include "driver/emulator/streams.h"

typedef struct emu_capture emu_capture;

// The first member of one block from malloc, which its graph frees.
typedef struct emu_captured_call {
  tl_dlist link;
  CUresult (*repeat)(struct emu_captured_call *call, CUstream stream);
  void *owned;  // Another block from malloc, or NULL.
} emu_captured_call;

// The id of the stream's capture, or 0; and whether any stream is still in that one.
uint64_t tl_emu_capture_id(const emu_stream *stream);
bool tl_emu_capture_is_running(uint64_t id);

void tl_emu_capture_add(emu_capture *capture, emu_captured_call *call);

// Ends the stream's capture, if it has one, and destroys the graph.
void tl_emu_capture_discard(emu_stream *stream);

// ---- graphs.c ----

CUresult tl_emu_capture_kernel(emu_capture *capture, const CUlaunchConfig *config,
                               CUfunction function, void **parameters);

#endif  // DRIVER_EMULATOR_CAPTURES_H_
