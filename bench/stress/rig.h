// What all threads share: the device, some queues, constant data, and the way to fail.
#ifndef BENCH_STRESS_RIG_H_
#define BENCH_STRESS_RIG_H_

#include <stdatomic.h>

#include "bench/common/device.h"

enum {
  STRESS_SHARED_QUEUES = 4,
  STRESS_LARGEST_BUFFER = 5 << 20,
  STRESS_NOISE_BYTES = STRESS_LARGEST_BUFFER + (1 << 20),
  STRESS_TYPES = 3,
  STRESS_INTEGERS = 1 << 14,
  STRESS_INTEGER_LIMIT = 4,
};

typedef struct stress_queue {
  tl_queue *handle;
  char label[TL_LABEL_SIZE];
  bool in_order;
  bool shared;
} stress_queue;

#define STRESS_COUNTS(X)                                 \
  X(rounds, "rounds")                                    \
  X(commands, "commands")                                \
  X(bytes_compared, "bytes compared")                    \
  X(submissions, "submissions")                          \
  X(early_waits, "waits submitted before their signals") \
  X(parked, "parked submissions")                        \
  X(stream_waits, "cross-queue waits")                   \
  X(reuses, "reuses of memory in flight")                \
  X(views, "views")                                      \
  X(pitched, "pitched transfers")                        \
  X(budgeted, "buffers within tight budgets")            \
  X(refusals, "allocs refused by a budget")              \
  X(resizes, "resizes")                                  \
  X(moved_pages, "pages moved")                          \
  X(sleeps, "sleeps and wakes")                          \
  X(maps, "buffers read and written in place")           \
  X(prefetches, "prefetches")                            \
  X(prefetches_skipped, "prefetches skipped")            \
  X(imports, "imports")                                  \
  X(import_callbacks, "release callbacks")               \
  X(dispatches, "dispatches of the caller's kernel")     \
  X(natives_recorded, "native commands recorded")        \
  X(native_releases, "native commands released")         \
  X(natives_submitted, "native commands submitted")      \
  X(native_calls, "native functions called")             \
  X(routed_steps, "steps routed on the device")          \
  X(captures, "captures")                                \
  X(graphs, "graphs replayed")

// Relaxed, so that counting orders no threads, which would hide races from ThreadSanitizer.
typedef struct stress_counts {
#define STRESS_COUNT_MEMBER(name, title) _Atomic uint64_t name;
  STRESS_COUNTS(STRESS_COUNT_MEMBER)
#undef STRESS_COUNT_MEMBER
} stress_counts;

static inline void stress_count(_Atomic uint64_t *count, uint64_t amount) {
  atomic_fetch_add_explicit(count, amount, memory_order_relaxed);
}

typedef struct stress_pool stress_pool;
typedef struct stress_own_code stress_own_code;

typedef struct stress_rig {
  bench_device device;
  uint64_t seed;
  uint64_t threads;
  bool soak;
  stress_queue queues[STRESS_SHARED_QUEUES];  // The even ones are in order.
  stress_pool *pools;
  stress_own_code *own_code;
  uint8_t *noise;
  uint8_t *integers[STRESS_TYPES];  // By tl_type: values from 0 to STRESS_INTEGER_LIMIT - 1.
  _Atomic(tl_buffer *) abandoned;   // A reference that whoever comes next releases.
  _Atomic uint64_t furthest_round;  // The most rounds that any thread has begun.
  stress_counts counts;
} stress_rig;

void stress_rig_open(const bench_options *options, uint64_t seed, uint64_t threads,
                     bench_report *report, stress_rig *out_rig);

// Fails the run on a leak.
void stress_rig_close(stress_rig *rig);

// From priority 2 on, it is isolated.
void stress_queue_open(stress_rig *rig, const char *label, bool in_order, int32_t priority,
                       stress_queue *out_queue);

// Waits for the queue's work, and adds its counters to the rig's.
void stress_queue_close(stress_rig *rig, stress_queue *queue);

// Fails the run if the emulator has found anything.
void stress_check_findings(const stress_rig *rig);

// The command line that gives every thread the same graphs again, at least as far as it has got.
bench_cell stress_repeat_command(const stress_rig *rig);

// Prints the fault, the emulator's findings and the command that repeats it, and ends the program.
__attribute__((noreturn)) void stress_fail(const stress_rig *rig, const char *format, ...)
    BENCH_PRINTF(2);

#define STRESS_TRY(rig, call) stress_require(rig, (call), #call)
void stress_require(const stress_rig *rig, tl_status status, const char *call);

static inline size_t stress_type_size(tl_type type) { return type == TL_F32 ? 4 : 2; }

// The bits of a value below STRESS_INTEGER_LIMIT.
uint32_t stress_integer_bits(tl_type type, uint32_t value);

#endif  // BENCH_STRESS_RIG_H_
