#include "driver/emulator/streams.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver/emulator/asked.h"
#include "driver/emulator/captures.h"
#include "driver/emulator/memory.h"

#define QUEUE_DEPTH 16384

// After its last operation a thread looks once more, this much later. Until then a call need not
// wake it, which saves a busy stream a system call for each operation.
#define LINGER_NS 50000

// Up to this many slots, one is reused only if the host has seen its old stream finish.
#define PLENTY_OF_SLOTS 256

static emu_stream *slots[EMU_MAX_SLOTS];
static uint32_t slot_end = 1;
static uint64_t streams_created;

uint32_t tl_emu_slot_end(void) { return slot_end; }
emu_stream *tl_emu_slot_stream(uint32_t slot) { return slots[slot]; }

const char *tl_emu_slot_name(uint32_t slot) {
  return slot == EMU_HOST_SLOT ? "the host" : slots[slot]->name;
}

bool tl_emu_is_complete(emu_epoch epoch) {
  return epoch.slot == EMU_HOST_SLOT || slots[epoch.slot]->completed >= epoch.tick;
}

// Hurries the stream, and has it signal progress when it gets there.
static void request_completion(emu_epoch epoch) {
  emu_stream *stream = slots[epoch.slot];
  stream->wake_at = tl_min(stream->wake_at, epoch.tick);
  if (stream->needed < epoch.tick) {
    stream->needed = epoch.tick;
    pthread_cond_signal(&stream->wake);
  }
}

static void end_first(emu_stream *stream) {
  emu_op *op = stream->first;
  if (op->end) {
    op->end(op);
  }
  stream->first = op->next;
  stream->completed = op->timestamp.at.tick;
  op->device->ledger.queued_operations--;
  tl_emu_timestamp_release(&op->timestamp);
  tl_emu_timestamp_release(&op->asked);
  tl_emu_origin_release(op->origin);
  free(op);
  if (stream->completed >= stream->wake_at) {
    stream->wake_at = UINT64_MAX;
    pthread_cond_broadcast(&tl_emu.progress);
  }
}

// Runs the first operation, or blocks until something that keeps it back may have changed.
static void step(emu_stream *stream) {
  emu_op *op = stream->first;
  if (stream->held || op->device->dying) {
    tl_emu_sleep(&stream->wake, TL_FOREVER);
  } else if (!tl_emu_is_complete(op->after)) {
    request_completion(op->after);
    tl_emu_sleep(&tl_emu.progress, TL_FOREVER);
  } else if (op->not_before && stream->needed < op->timestamp.at.tick &&
             tl_emu_now() < op->not_before) {
    tl_emu_sleep(&stream->wake, op->not_before);
  } else if (op->stall_ns) {
    const uint64_t deadline = tl_emu_now() + op->stall_ns;
    op->stall_ns = 0;
    tl_emu_sleep(&stream->wake, deadline);
  } else if (op->faults) {
    tl_emu_lose(op->device, CUDA_ERROR_ILLEGAL_ADDRESS);
  } else {
    if (op->run) {
      stream->running = true;
      op->run(op);
      stream->running = false;
    }
    end_first(stream);
  }
}

static void *work(void *argument) {
  emu_stream *stream = argument;
  EMU_LOCKED();
  for (bool linger = false; stream->first || !stream->destroyed;) {
    if (stream->first) {
      step(stream);
      linger = true;
    } else {
      stream->asleep = !linger;
      tl_emu_sleep(&stream->wake, linger ? tl_emu_now() + LINGER_NS : TL_FOREVER);
      stream->asleep = linger = false;
    }
  }
  stream->exited = true;
  pthread_cond_broadcast(&tl_emu.progress);
  return NULL;
}

typedef struct host_op {
  emu_op op;
  CUhostFn function;
  void *argument;
} host_op;

static void run_host_function(emu_op *op) {
  tl_emu_unlock();
  ((host_op *)op)->function(((host_op *)op)->argument);
  tl_emu_lock();
}

CUresult tl_emu_launch_host_function(CUstream handle, CUhostFn function, void *argument) {
  EMU_CALL(launch_host_function);
  EMU_REQUIRE(function);
  emu_stream *stream = NULL;
  EMU_TRY(tl_emu_stream_for_work(handle, &stream));
  host_op *op = tl_emu_op_create(stream, sizeof *op);
  if (!op) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  op->op.run = run_host_function;
  op->function = function;
  op->argument = argument;
  tl_emu_enqueue(stream, &op->op);
  return CUDA_SUCCESS;
}

static CUresult leave_capture_alone(const emu_stream *stream) {
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a refused handle is never a success.
  return stream->captured ? EMU_REFUSE(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, TL_FINDING_MISUSE,
                                       "%s is being captured", stream->name)
                          : CUDA_SUCCESS;
}

CUresult tl_emu_stream_for_node(CUstream handle, emu_stream **out_stream) {
  for (;;) {
    EMU_RESOLVE(emu_stream, stream, handle, EMU_STREAM);
    // The library counts its calls, and so may know that there is room for a record.
    if (strcmp(tl_emu_call_name, "cuEventRecord") != 0 ||
        stream->issued.at.tick - stream->completed >= QUEUE_DEPTH / 2) {
      tl_emu_check_may_block();
    }
    EMU_TRY(tl_emu_need_context_of(stream->object.device));
    EMU_TRY(stream->object.device->lost);
    if (stream->captured || stream->issued.at.tick - stream->completed < QUEUE_DEPTH) {
      *out_stream = stream;
      return CUDA_SUCCESS;
    }
    tl_emu_await((emu_epoch){stream->issued.at.slot, stream->completed + 1});
  }
}

CUresult tl_emu_stream_for_work(CUstream handle, emu_stream **out_stream) {
  EMU_TRY(tl_emu_stream_for_node(handle, out_stream));
  return leave_capture_alone(*out_stream);
}

void *tl_emu_op_create(emu_stream *stream, size_t size) {
  // What the host has seen complete comes before all that it issues afterwards.
  emu_op *op = tl_emu_timestamp_join(&stream->issued, &tl_emu.host) ? calloc(1, size) : NULL;
  if (op) {
    op->what = tl_emu_call_name;
  }
  return op;
}

void tl_emu_enqueue(emu_stream *stream, emu_op *op) {
  stream->issued.at.tick++;
  op->timestamp = tl_emu_timestamp_copy(&stream->issued);
  op->asked = tl_emu_timestamp_copy(tl_emu_asked_end(stream));
  op->serial = ++tl_emu.serial;
  op->origin = tl_emu_origin_retain(tl_emu_present_origin());
  op->device = stream->object.device;
  op->device->ledger.queued_operations++;
  tl_emu_schedule(stream, op);
  *(stream->first ? &stream->last->next : &stream->first) = op;
  stream->last = op;
  if (stream->asleep) {
    stream->asleep = false;
    pthread_cond_signal(&stream->wake);
  }
}

CUresult tl_emu_enqueue_wait(emu_stream *stream, const emu_timestamp *timestamp) {
  emu_op *op = tl_emu_op_create(stream, sizeof *op);
  if (!op || !tl_emu_timestamp_join(&stream->issued, timestamp)) {
    free(op);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  op->after = timestamp->at;
  tl_emu_enqueue(stream, op);
  return CUDA_SUCCESS;
}

void tl_emu_await(emu_epoch epoch) {
  while (!tl_emu_is_complete(epoch)) {
    request_completion(epoch);
    tl_emu_block();
  }
}

void tl_emu_await_device(emu_device *device) {
  tl_emu_check_may_block();
  uint64_t ticks[EMU_MAX_SLOTS];
  const uint32_t end = slot_end;
  for (uint32_t slot = 1; slot < end; slot++) {
    ticks[slot] = slots[slot]->object.device == device ? slots[slot]->issued.at.tick : 0;
  }
  device->ledger.device_waits++;
  for (uint32_t slot = 1; slot < end; slot++) {
    tl_emu_await((emu_epoch){slot, ticks[slot]});
  }
}

CUresult tl_emu_synchronize(emu_device *device, const emu_timestamp *timestamp) {
  tl_emu_check_may_block();
  emu_timestamp target = tl_emu_timestamp_copy(timestamp);
  tl_emu_await(target.at);
  const bool joined = tl_emu_timestamp_join(&tl_emu.host, &target);
  tl_emu_timestamp_release(&target);
  EMU_TRY(device->lost);
  tl_emu_pools_reclaim(device, true);
  return joined ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static void await_running_op(emu_stream *stream) {
  for (const uint64_t tick = stream->completed + 1; stream->running && stream->completed < tick;) {
    stream->wake_at = tl_min(stream->wake_at, tick);
    tl_emu_sleep(&tl_emu.progress, TL_FOREVER);
  }
}

void tl_emu_streams_abandon(emu_device *device) {
  for (uint32_t slot = 1; slot < slot_end; slot++) {
    if (slots[slot]->object.device == device) {
      await_running_op(slots[slot]);
    }
  }
  for (uint32_t slot = 1; slot < slot_end; slot++) {
    emu_stream *stream = slots[slot];
    if (stream->object.device != device) {
      continue;
    }
    while (stream->first) {
      end_first(stream);
    }
    // Nothing of this stream will touch memory again, and the host may rely on that. What the
    // dropped work was waiting for is another matter, so the clock stays out.
    (void)tl_emu_timestamp_join(&tl_emu.host, &(emu_timestamp){.at = stream->issued.at});
    pthread_cond_signal(&stream->wake);
  }
}

// A thread that has exited no longer needs the lock.
static void join_if_exited(emu_stream *stream) {
  if (stream->exited && !stream->joined) {
    pthread_join(stream->thread, NULL);
    stream->joined = true;
  }
}

// Blocks until the thread of a destroyed stream has gone, even if its slot is taken meanwhile.
static void await_exit(emu_stream *stream) {
  const void *handle = stream->object.handle;
  while (stream->object.handle == handle && !stream->exited) {
    tl_emu_sleep(&tl_emu.progress, TL_FOREVER);
  }
  join_if_exited(stream);
}

static void destroy(void *object) {
  emu_stream *stream = object;
  tl_emu_handle_close(&stream->object);
  stream->destroyed = true;
  tl_emu_capture_discard(stream);
  pthread_cond_signal(&stream->wake);
}

void tl_emu_streams_close(emu_device *device) {
  tl_emu_handles_sweep(device, EMU_STREAM, destroy);
  for (uint32_t slot = 1; slot < slot_end; slot++) {
    if (slots[slot]->object.device == device) {
      slots[slot]->held = false;
      slots[slot]->needed = slots[slot]->issued.at.tick;
      pthread_cond_signal(&slots[slot]->wake);
    }
  }
  for (uint32_t slot = 1; slot < slot_end; slot++) {
    if (slots[slot]->object.device == device) {
      const emu_timestamp end = {.at = slots[slot]->issued.at};
      await_exit(slots[slot]);
      (void)tl_emu_timestamp_join(&tl_emu.host, &end);
    }
  }
}

void tl_emu_streams_reset(void) {
  while (slot_end > 1) {
    emu_stream *stream = slots[--slot_end];
    tl_emu_timestamp_release(&stream->issued);
    tl_emu_timestamp_release(&stream->asked);
    pthread_cond_destroy(&stream->wake);
    free(stream);
  }
  streams_created = 0;
}

// A slot with no thread, or NULL. Its next stream follows its last one, which would hide a race
// between the two unless the host has ordered them anyway.
static emu_stream *vacant_slot(void) {
  for (uint32_t slot = 1; slot < slot_end; slot++) {
    emu_stream *stream = slots[slot];
    join_if_exited(stream);
    if (stream->joined &&
        (slot_end > PLENTY_OF_SLOTS || tl_emu_is_after(&tl_emu.host, stream->issued.at))) {
      tl_emu_timestamp_release(&stream->issued);
      tl_emu_timestamp_release(&stream->asked);
      return stream;
    }
  }
  emu_stream *stream = slot_end < EMU_MAX_SLOTS ? calloc(1, sizeof *stream) : NULL;
  if (stream) {
    stream->issued.at.slot = stream->asked.at.slot = slot_end;
    tl_dlist_init(&stream->unfenced);
    stream->wake_at = UINT64_MAX;
    stream->destroyed = stream->exited = stream->joined = true;
    tl_emu_condition_init(&stream->wake);
    slots[slot_end++] = stream;
  }
  return stream;
}

// The thread inherits a full mask, so that the program's signals go to the program's threads.
static bool start_thread(emu_stream *stream) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const bool started = pthread_create(&stream->thread, NULL, work, stream) == 0;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return started;
}

CUresult tl_emu_stream_create(CUstream *out_stream, unsigned flags, int priority) {
  EMU_CALL(stream_create);
  (void)priority;  // A hint, which no correct program depends on.
  EMU_REQUIRE(out_stream);
  emu_device *device = NULL;
  EMU_TRY(tl_emu_need_working_context(&device));
  if (flags != CU_STREAM_NON_BLOCKING) {
    return EMU_INVALID("the flags are %u, but a stream must be CU_STREAM_NON_BLOCKING", flags);
  }
  emu_stream *stream = vacant_slot();
  if (!stream) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  EMU_TRY(tl_emu_handle_open(&stream->object, EMU_STREAM, device));
  if (!start_thread(stream)) {
    tl_emu_handle_close(&stream->object);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  stream->held = stream->destroyed = stream->exited = stream->joined = false;
  stream->schedule = tl_emu_schedule_for(++streams_created);
  snprintf(stream->name, sizeof stream->name, "stream %" PRIu64, streams_created);
  *out_stream = stream->object.handle;
  return CUDA_SUCCESS;
}

CUresult tl_emu_stream_destroy(CUstream handle) {
  EMU_CALL(stream_destroy);
  EMU_RESOLVE(emu_stream, stream, handle, EMU_STREAM);
  EMU_TRY(tl_emu_need_context_of(stream->object.device));
  const CUresult lost = stream->object.device->lost;
  destroy(stream);
  if (!stream->first) {
    await_exit(stream);
  }
  return lost;
}

CUresult tl_emu_stream_synchronize(CUstream handle) {
  EMU_CALL(stream_synchronize);
  EMU_RESOLVE(emu_stream, stream, handle, EMU_STREAM);
  EMU_TRY(tl_emu_need_context_of(stream->object.device));
  EMU_TRY(leave_capture_alone(stream));
  return tl_emu_synchronize(stream->object.device, &stream->issued);
}

bool tl_emu_capture_is_running(uint64_t id) {
  for (uint32_t slot = 1; slot < slot_end; slot++) {
    if (tl_emu_capture_id(slots[slot]) == id) {
      return true;
    }
  }
  return false;
}

CUresult tl_emu_stream_get_context(CUstream handle, CUcontext *out_context) {
  EMU_CALL(stream_get_context);
  EMU_REQUIRE(out_context);
  if (!handle || handle == CU_STREAM_LEGACY) {
    return CUDA_ERROR_NOT_SUPPORTED;  // There is no default stream.
  }
  EMU_RESOLVE(emu_stream, stream, handle, EMU_STREAM);
  *out_context = tl_emu_context_of(stream->object.device);
  return stream->object.device->lost;
}

CUresult tl_emu_stream_is_capturing(CUstream handle, CUstreamCaptureStatus *out_status) {
  EMU_CALL(stream_is_capturing);
  EMU_REQUIRE(out_status);
  EMU_RESOLVE(emu_stream, stream, handle, EMU_STREAM);
  EMU_TRY(tl_emu_need_context_of(stream->object.device));
  *out_status = stream->captured ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return stream->object.device->lost;
}

tl_status tl_emu_find_stream(void *native_stream, emu_stream **out_stream) {
  *out_stream = tl_emu_handle_find(native_stream, EMU_STREAM);
  return *out_stream ? TL_OK
                     : TL_FAIL(TL_INVALID_ARGUMENT, "%p is not a live stream of the emulator",
                               native_stream);
}

tl_status tl_emulator_name_stream(void *native_stream, const char *name) {
  TL_REQUIRE(name);
  EMU_CONTROL();
  emu_stream *stream = NULL;
  TL_TRY(tl_emu_find_stream(native_stream, &stream));
  if (*name) {
    snprintf(stream->name, sizeof stream->name, "stream \"%.*s\"", TL_LABEL_SIZE, name);
  }
  return TL_OK;
}

void tl_emu_name_stream(CUstream handle, const char *name) {
  (void)tl_emulator_name_stream(handle, name);
}

tl_status tl_emulator_hold_stream(void *native_stream) {
  EMU_CONTROL();
  emu_stream *stream = NULL;
  TL_TRY(tl_emu_find_stream(native_stream, &stream));
  stream->held = true;
  await_running_op(stream);
  return TL_OK;
}

tl_status tl_emulator_release_stream(void *native_stream) {
  EMU_CONTROL();
  if (!tl_emu_handle_is(native_stream, EMU_STREAM)) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "%p is not a stream of the emulator", native_stream);
  }
  for (uint32_t slot = 1; slot < slot_end; slot++) {
    if (slots[slot]->object.handle == native_stream) {
      slots[slot]->held = false;
      pthread_cond_signal(&slots[slot]->wake);
    }
  }
  return TL_OK;
}

tl_status tl_emulator_fault_stream(void *native_stream) {
  EMU_CONTROL();
  emu_stream *stream = NULL;
  TL_TRY(tl_emu_find_stream(native_stream, &stream));
  if (stream->object.device->lost) {
    return TL_OK;
  }
  emu_op *op = tl_emu_op_create(stream, sizeof *op);
  if (!op) {
    return TL_FAIL(TL_OUT_OF_MEMORY, "out of host memory for a fault");
  }
  op->faults = true;
  tl_emu_enqueue(stream, op);
  return TL_OK;
}
