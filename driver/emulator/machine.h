// The emulated machine: its devices, its lock, and the frame around every driver call.
//
// One lock guards all of the emulator's state, in every file. Internal functions are called with
// it held. Those that say that they block drop it meanwhile.
#ifndef DRIVER_EMULATOR_MACHINE_H_
#define DRIVER_EMULATOR_MACHINE_H_

#include <inttypes.h>
#include <pthread.h>

#include "base/math.h"
#include "driver/emulator/clock.h"
#include "driver/emulator/extents.h"
#include "driver/emulator/profiles.h"

typedef struct emu_device {
  uint32_t ordinal;
  const emu_model *model;
  uint64_t memory_bytes;
  tl_emulator_ledger ledger;

  bool closing;   // Its last reference is going.
  bool dying;     // It is lost as soon as the operations that are running have ended.
  CUresult lost;  // The sticky error.

  // Mapped until the machine is reset, so that a faulty program gets a finding and not a crash.
  void *arena;
  uint64_t arena_bytes;
  emu_extents unused;  // Of the arena.
  tl_dlist pools;
} emu_device;

typedef struct emu_machine {
  bool started;
  bool initialised;  // By cuInit.
  emu_settings settings;
  char start_error[EMU_ERROR_SIZE];
  uint32_t device_count;
  emu_device devices[EMU_MAX_DEVICES];

  emu_timestamp host;    // What any host thread has seen complete. Its ticks count host accesses.
  emu_timestamp caller;  // What the caller has been told of. See asked.h.
  uint64_t serial;       // Numbers operations, allocs and frees in the order of their calls.

  uint32_t blocked;         // Threads that are waiting inside driver calls.
  pthread_cond_t blocking;  // `blocked` has risen.
  pthread_cond_t progress;  // Something that a thread waits for may have happened.
} emu_machine;

extern emu_machine tl_emu;

// ---- machine.c ----

void tl_emu_lock(void);
void tl_emu_unlock(void);

// Starts the machine from the environment, unless it is running. False sets `start_error`.
bool tl_emu_start(void);

uint64_t tl_emu_now(void);
void tl_emu_condition_init(pthread_cond_t *condition);

// Blocks until a signal, or until a time of tl_emu_now(), which may be TL_FOREVER.
void tl_emu_sleep(pthread_cond_t *condition, uint64_t deadline);

// Reports a call that can block, whether or not it does this time, if it is made under a shared
// lock.
void tl_emu_check_may_block(void);

// Blocks a driver call until the next progress.
void tl_emu_block(void);

// Holds the lock to the end of the enclosing block.
void tl_emu_unlock_at_exit(const int *guard);
#define EMU_LOCKED() \
  __attribute__((cleanup(tl_emu_unlock_at_exit), unused)) const int guard = (tl_emu_lock(), 0)

// Begins a public function that needs a running machine.
#define EMU_CONTROL()                                              \
  EMU_LOCKED();                                                    \
  if (!tl_emu_start()) {                                           \
    return TL_FAIL(TL_INVALID_ARGUMENT, "%s", tl_emu.start_error); \
  }

tl_status tl_emu_check_struct_size(const char *type, size_t size, size_t needed);
tl_status tl_emu_device_by_ordinal(uint32_t ordinal, emu_device **out_device);

// ---- calls.c ----

// Each field of the driver table is filled by tl_emu_FIELD, which begins with EMU_CALL(FIELD).
#define EMU_EACH_CALL(X) TL_DRIVER_REQUIRED(X) TL_DRIVER_OPTIONAL(X)

#define EMU_DECLARE(field, symbol, version) \
  __typeof__(*(PFN_##symbol##_v##version)0) tl_emu_##field;
EMU_EACH_CALL(EMU_DECLARE)
CUresult tl_emu_attach_twin(CUfunction handle, const tl_twin *twin);
void tl_emu_note_host_access(const void *memory, size_t size, bool write);

#define EMU_ENUMERATE(field, symbol, version) EMU_CALL_##field,
typedef enum emu_call { EMU_EACH_CALL(EMU_ENUMERATE) EMU_CALL_COUNT } emu_call;

#define EMU_TRY(expression)                     \
  do {                                          \
    const CUresult tried_result = (expression); \
    if (tried_result != CUDA_SUCCESS) {         \
      return tried_result;                      \
    }                                           \
  } while (0)

// Takes the lock, counts the call, and fails it if a fault is due.
CUresult tl_emu_begin_call(emu_call call);
#define EMU_CALL(field) \
  EMU_LOCKED();         \
  EMU_TRY(tl_emu_begin_call(EMU_CALL_##field))

// The CUDA name of the call that this thread is in.
extern _Thread_local const char *tl_emu_call_name;

void tl_emu_calls_reset(void);

// ---- findings.c ----

__attribute__((format(printf, 2, 3), cold)) void tl_emu_report(tl_emulator_finding_kind kind,
                                                               const char *format, ...);

// Reports against the current call, and evaluates to `result`.
#define EMU_REFUSE(result, kind, format, ...) \
  (tl_emu_report((kind), "%s: " format, tl_emu_call_name, ##__VA_ARGS__), (result))

#define EMU_INVALID(...) EMU_REFUSE(CUDA_ERROR_INVALID_VALUE, TL_FINDING_MISUSE, __VA_ARGS__)

#define EMU_REQUIRE(argument)                      \
  do {                                             \
    if (!(argument)) {                             \
      return EMU_INVALID("%s is NULL", #argument); \
    }                                              \
  } while (0)

void tl_emu_findings_reset(void);

// ---- devices.c ----

CUcontext tl_emu_context_of(const emu_device *device);

// The device of this thread's context. NULL if there is none, or if it has been released.
emu_device *tl_emu_current_device(void);

// Makes the device current on this thread until the second call. False if the stack is full.
bool tl_emu_push_device(const emu_device *device);
void tl_emu_pop_device(void);

// These report a missing or wrong context. They succeed on a lost device.
CUresult tl_emu_need_context(emu_device **out_device);
CUresult tl_emu_need_context_of(const emu_device *device);

// The same, but a lost device gives its error.
CUresult tl_emu_need_working_context(emu_device **out_device);

// Blocks until the device's running operations have ended, and drops the others.
void tl_emu_lose(emu_device *device, CUresult error);

// ---- modules.c ----

void tl_emu_module_destroy_object(void *module);
void tl_emu_kernel_names_reset(void);

// ---- graphs.c ----

void tl_emu_graphs_close(emu_device *device);

// ---- captures.c ----

void tl_emu_captures_close(emu_device *device);

// ---- copies.c ----

void tl_emu_allow_pageable(bool allowed);

// ---- pointers.c ----

// Whether the driver has version 1 or 2 of cuMemPrefetchAsync.
bool tl_emu_has_prefetch(int version);

// ---- events.c ----

void tl_emu_event_destroy_object(void *event);

#endif  // DRIVER_EMULATOR_MACHINE_H_
