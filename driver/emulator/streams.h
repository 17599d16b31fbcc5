// Streams: bounded queues of operations, each run by a thread of its own.
#ifndef DRIVER_EMULATOR_STREAMS_H_
#define DRIVER_EMULATOR_STREAMS_H_

#include "driver/emulator/handles.h"
#include "driver/emulator/origins.h"

#define EMU_MAX_SLOTS 4096

// The first member of a block from malloc, which the stream frees.
typedef struct emu_op {
  // Called on the stream's thread, which may drop the lock meanwhile. May be NULL.
  void (*run)(struct emu_op *op);
  // Called last, also when the operation is dropped and does not run. May be NULL.
  void (*end)(struct emu_op *op);
  const char *what;  // For findings. It lives until the machine is reset.
  emu_epoch after;   // Another stream's operation that must finish first.
  bool faults;       // It loses the device.
  bool reported;     // It has had its one finding.

  // Set by tl_emu_enqueue().
  struct emu_op *next;
  emu_device *device;
  emu_origin *origin;
  emu_timestamp timestamp, asked;
  uint64_t serial;
  uint64_t not_before;  // A time, which holds it back unless someone needs it.
  uint64_t stall_ns;    // A pause before it.
} emu_op;

// A slot outlives its stream, and its ticks go on rising when another stream takes it.
typedef struct emu_stream {
  emu_object object;
  char name[TL_LABEL_SIZE + 16];
  emu_timestamp issued;  // Of the newest operation.
  emu_timestamp asked;   // The same in the asked order. See asked.h.
  tl_dlist unfenced;     // The buffers that were allocated on it since its last event record.
  uint64_t completed;
  emu_op *first, *last;  // The first stays in the queue while it runs.

  tl_emulator_schedule schedule;
  uint64_t needed;               // The highest tick that anyone has waited for.
  uint64_t wake_at;              // The lowest tick that a sleeper waits for.
  struct emu_capture *captured;  // See captures.h.
  bool held, running, asleep, destroyed, exited, joined;
  pthread_t thread;
  pthread_cond_t wake;  // For its thread.
} emu_stream;

// Slots count from 1 to below this.
uint32_t tl_emu_slot_end(void);
emu_stream *tl_emu_slot_stream(uint32_t slot);

// Such as `stream "upload"`, or `the host`.
const char *tl_emu_slot_name(uint32_t slot);

// Finds a stream of the current context, and blocks until it has room for more work. It comes
// first in a call, since anything that was looked up before it may be gone.
CUresult tl_emu_stream_for_work(CUstream handle, emu_stream **out_stream);

// The same for a call that a capture can hold. The caller looks at the stream's `captured`.
CUresult tl_emu_stream_for_node(CUstream handle, emu_stream **out_stream);

// For the calls of tideline/emulator.h.
tl_status tl_emu_find_stream(void *native_stream, emu_stream **out_stream);
void tl_emu_name_stream(CUstream handle, const char *name);

// A zeroed operation of `size` bytes, named after the current call. NULL if there is no memory.
void *tl_emu_op_create(emu_stream *stream, size_t size);
void tl_emu_enqueue(emu_stream *stream, emu_op *op);

// Makes the stream's later work follow `timestamp`.
CUresult tl_emu_enqueue_wait(emu_stream *stream, const emu_timestamp *timestamp);

bool tl_emu_is_complete(emu_epoch epoch);

// These block, and order nothing: the checker gives no credit for a wait that is a side effect.
void tl_emu_await(emu_epoch epoch);
void tl_emu_await_device(emu_device *device);

// Blocks until the timestamp's operation has finished, and lets the host follow it.
CUresult tl_emu_synchronize(emu_device *device, const emu_timestamp *timestamp);

// Blocks until nothing runs on a dying device, and drops what is queued.
void tl_emu_streams_abandon(emu_device *device);

// For a closing device: ends holds, blocks until the work has run, and joins the threads.
void tl_emu_streams_close(emu_device *device);
void tl_emu_streams_reset(void);

// ---- schedule.c ----

tl_emulator_schedule tl_emu_schedule_for(uint64_t stream_number);

// Sets the delays of an operation that has its timestamp and serial.
void tl_emu_schedule(const emu_stream *stream, emu_op *op);

#endif  // DRIVER_EMULATOR_STREAMS_H_
