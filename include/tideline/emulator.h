// Controls the emulator: a CUDA driver on the CPU that checks the ordering of what it runs.
//
// A process has one emulated machine. It starts on first use, from the TIDELINE_EMULATOR_*
// variables, or from tl_emulator_reset(). Any thread may call anything here, except a kernel's
// twin. A `native_stream` is what tl_queue_native_stream() gives for an emulated device.
#ifndef TIDELINE_EMULATOR_H_
#define TIDELINE_EMULATOR_H_

#include "tideline/status.h"

// ---- The machine ----

typedef enum tl_emulator_profile {
  TL_EMULATOR_PROFILE_DEFAULT = 0,  // TIDELINE_EMULATOR_PROFILE if it is set, otherwise Hopper.
  TL_EMULATOR_HOPPER = 1,           // "hopper": sm_90, 132 SMs, driver 13.0.
  TL_EMULATOR_MAXWELL = 2,          // "maxwell": sm_52, driver 12.0, no pools or virtual memory.
  TL_EMULATOR_WSL = 3,              // "wsl": sm_86, driver 12.6, no concurrent managed access.
  TL_EMULATOR_TWO_DEVICES = 4,      // "two-devices": sm_90, and sm_75 with neither.
  TL_EMULATOR_NO_GPU = 5,           // "no-gpu": a driver that sees no device.
} tl_emulator_profile;

// When streams run their work. Under each, work that is waited for or polled completes.
typedef enum tl_emulator_schedule {
  // TIDELINE_EMULATOR_SCHEDULE if it is set. Otherwise hostile with a seed, and eager without.
  TL_EMULATOR_SCHEDULE_DEFAULT = 0,
  TL_EMULATOR_EAGER = 1,    // "eager": as soon as it can.
  TL_EMULATOR_STALLS = 2,   // "stalls": with short pauses at random.
  TL_EMULATOR_STARVE = 3,   // "starve": one stream at a time falls far behind.
  TL_EMULATOR_LATE = 4,     // "late": when the host needs it, or some milliseconds after the call.
  TL_EMULATOR_HOSTILE = 5,  // "hostile": the seed gives each stream one of the four above.
} tl_emulator_schedule;

// What the driver has of cuMemPrefetchAsync.
typedef enum tl_emulator_prefetch {
  TL_EMULATOR_PREFETCH_DEFAULT = 0,  // Version 1, and from driver 12.2 version 2 as well.
  TL_EMULATOR_PREFETCH_V1_ONLY = 1,
  TL_EMULATOR_PREFETCH_V2_ONLY = 2,
  TL_EMULATOR_PREFETCH_REFUSED = 3,  // As the default, but every hint fails.
} tl_emulator_prefetch;

typedef struct tl_emulator_options {
  size_t struct_size;
  tl_emulator_profile profile;
  tl_emulator_schedule schedule;
  uint64_t seed;          // 0 means TIDELINE_EMULATOR_SEED, if it is set.
  uint64_t memory_bytes;  // Of each device. 0 means 8 GiB, and half that for a second device.
  tl_emulator_prefetch prefetch;
} tl_emulator_options;

// Starts a new machine, with no findings, faults or counts. NULL means the defaults. Refused with
// TL_INVALID_STATE while any device is open, or any object made from one is alive.
TL_API tl_status tl_emulator_reset(const tl_emulator_options *options);

// ---- Streams ----

// The name, which is copied, identifies the stream in findings.
TL_API tl_status tl_emulator_name_stream(void *native_stream, const char *name);

// A held stream accepts work and starts none. Holding blocks until the operation that is running,
// if any, has ended. Holds do not nest. A stream may be released after its queue has been.
TL_API tl_status tl_emulator_hold_stream(void *native_stream);
TL_API tl_status tl_emulator_release_stream(void *native_stream);

// Begins a stream capture, or ends it and destroys its graph. Meanwhile the stream's kernels and
// copies go into the graph and do not run, and any call that would spoil the capture is a finding.
TL_API tl_status tl_emulator_capture_stream(void *native_stream, bool captured);

// Stands for both a CUDA graph and its executable.
typedef struct tl_emulator_graph tl_emulator_graph;

// Ends a capture and gives its graph, which the caller releases. Its launches may outlast that.
TL_API tl_status tl_emulator_end_capture(void *native_stream, tl_emulator_graph **out_graph);
TL_API tl_status tl_emulator_launch_graph(tl_emulator_graph *graph, void *native_stream);
TL_API void tl_emulator_release_graph(tl_emulator_graph *graph);

// Blocks until at least `count` threads are blocked inside driver calls, or gives TL_TIMEOUT.
TL_API tl_status tl_emulator_await_blocked(uint32_t count, uint64_t timeout_ns);

// ---- Findings ----
// A finding is a violation of the driver's rules, or of ordering, that the emulator has detected.

typedef enum tl_emulator_finding_kind {
  TL_FINDING_RACE = 1,              // Two streams touch the same bytes unordered, and one writes.
  TL_FINDING_HOST_RACE = 2,         // The same, between the host and a stream.
  TL_FINDING_USE_BEFORE_ALLOC = 3,  // An access or a free that is not ordered after the alloc.
  TL_FINDING_USE_AFTER_FREE = 4,    // An access that was issued after the free.
  TL_FINDING_UNORDERED_FREE = 5,    // A free that is not ordered after an access.
  TL_FINDING_OUT_OF_BOUNDS = 6,
  TL_FINDING_BAD_FREE = 7,  // Freeing or unregistering what is not the start of a live range.
  TL_FINDING_UNRECORDED_EVENT = 8,
  TL_FINDING_BAD_HANDLE = 9,      // Destroyed, or never created.
  TL_FINDING_WRONG_CONTEXT = 10,  // No current context, or another device's.
  TL_FINDING_ZERO_SIZE = 11,
  TL_FINDING_PAGEABLE_COPY = 12,
  TL_FINDING_SPLIT_COPY = 13,  // A copy that does not lie within one registration.
  TL_FINDING_BAD_LAUNCH = 14,  // Over a limit, without a twin, or refused by its twin.
  TL_FINDING_LEAK = 15,
  TL_FINDING_MISUSE = 16,  // Any other rule of the driver.
} tl_emulator_finding_kind;

#define TL_EMULATOR_FINDINGS_KEPT 64

typedef struct tl_emulator_finding {
  size_t struct_size;
  tl_emulator_finding_kind kind;
  char message[508];  // Names the streams, submissions, commands, buffers and ranges.
} tl_emulator_finding;

// The kind's name, such as "RACE". Never NULL.
TL_API const char *tl_emulator_finding_name(tl_emulator_finding_kind kind);

// Findings since the last clear or reset. Accesses are checked when they run, so finish the work
// first. TIDELINE_EMULATOR_REPORT=print also prints each finding, and =abort then aborts.
TL_API uint64_t tl_emulator_finding_count(void);

// Set out_finding->struct_size first. Only the first TL_EMULATOR_FINDINGS_KEPT are kept: a later
// index gives TL_OUT_OF_RANGE.
TL_API tl_status tl_emulator_get_finding(uint64_t index, tl_emulator_finding *out_finding);
TL_API void tl_emulator_clear_findings(void);

// ---- Faults ----
// `call` is a CUDA name with no version suffix, such as "cuEventRecord", or NULL for any call.
// cuGetErrorName is never counted and never fails. `nth` counts from now, and 1 is the next call.
// One fault is armed at a time, and it fires once. `result` is a CUresult.

// The call fails and has no effect. A `result` of 0 means CUDA_ERROR_OUT_OF_MEMORY for a call that
// allocates, and CUDA_ERROR_OPERATING_SYSTEM for any other. A fatal result also loses the device.
TL_API tl_status tl_emulator_fail_call(const char *call, uint64_t nth, int result);

// The name of the call in which the latest fault fired, or NULL if it has not.
TL_API const char *tl_emulator_fault_fired(void);

// Cancels a fault that has not fired.
TL_API void tl_emulator_disarm(void);

// Loses a device: its queued work is dropped, blocked calls wake, and later calls give
// CUDA_ERROR_ILLEGAL_ADDRESS until its context's last reference goes. The device must be open.
TL_API tl_status tl_emulator_lose_device(uint32_t ordinal);

// The same, just before a call. It is armed in place of any other fault.
TL_API tl_status tl_emulator_lose_device_at_call(uint32_t ordinal, const char *call, uint64_t nth);

// The same, as a kernel's fault: once the work now in the stream has run.
TL_API tl_status tl_emulator_fault_stream(void *native_stream);

// ---- Counts ----

// Calls since the reset, failed ones too. NULL gives the total, and an unknown name UINT64_MAX.
TL_API uint64_t tl_emulator_call_count(const char *call);

// What a device holds now. Memory counts from the call that allocates it to the call that frees it.
typedef struct tl_emulator_ledger {
  size_t struct_size;
  uint64_t allocated_bytes;  // As asked of cuMemAlloc, cuMemAllocManaged and pools.
  uint64_t peak_allocated_bytes;
  uint64_t reserved_bytes;  // Taken from the device: by cuMemAlloc, by cuMemCreate, and by pools.
  uint64_t peak_reserved_bytes;
  uint64_t registered_bytes;  // Host memory, cuMemHostAlloc's too.
  uint64_t peak_registered_bytes;
  uint64_t allocations, registrations, streams, events, pools, modules;
  uint64_t context_references;
  uint64_t queued_operations;  // Issued to streams, and not yet finished.
  // Calls since the reset that wait for all of the device's work, whether or not there was any:
  // cuMemFree, cuMemFreeHost, cuMemHostUnregister and module loading.
  uint64_t device_waits;
  uint64_t graphs;                                      // Executable ones too.
  uint64_t prefetched_bytes, prefetched_to_host_bytes;  // In the hints taken since the reset.
  uint64_t reservations, mappings;                      // Of virtual memory.
} tl_emulator_ledger;

// Set out_ledger->struct_size first.
TL_API tl_status tl_emulator_get_ledger(uint32_t ordinal, tl_emulator_ledger *out_ledger);

#endif  // TIDELINE_EMULATOR_H_
