// A program: the commands of a list, and the order that they are issued in.
#ifndef SCHEDULER_PROGRAM_PROGRAM_H_
#define SCHEDULER_PROGRAM_PROGRAM_H_

#include "pool/buffer/use_set.h"
#include "pool/staging/transfer.h"
#include "scheduler/program/hazards/hazards.h"
#include "scheduler/state/device_state.h"

typedef enum tl_command_kind {
  TL_COMMAND_ALLOC,
  TL_COMMAND_FREE,
  TL_COMMAND_RESIZE,
  TL_COMMAND_FILL,
  TL_COMMAND_COPY,
  TL_COMMAND_UPLOAD,
  TL_COMMAND_DOWNLOAD,
  TL_COMMAND_PREFETCH,
  TL_COMMAND_MATMUL,
  TL_COMMAND_DELAY,
  TL_COMMAND_DISPATCH,
  TL_COMMAND_NATIVE,
  TL_COMMAND_ROUTE,       // The first launch of an expert layer.
  TL_COMMAND_COMBINE,     // The last.
  TL_COMMAND_TOKEN_UP,    // The first launch of an expert layer for one token.
  TL_COMMAND_TOKEN_DOWN,  // The other.
  TL_COMMAND_PACK,        // Or unpack.
  TL_COMMAND_QUANTIZE,
} tl_command_kind;

// Whether launches can carry it out, so that it can be part of a graph.
static inline bool tl_command_is_kernel(tl_command_kind kind) {
  return kind == TL_COMMAND_MATMUL || kind == TL_COMMAND_FILL || kind == TL_COMMAND_COPY ||
         kind == TL_COMMAND_DISPATCH || kind == TL_COMMAND_ROUTE || kind == TL_COMMAND_COMBINE ||
         kind == TL_COMMAND_TOKEN_UP || kind == TL_COMMAND_TOKEN_DOWN || kind == TL_COMMAND_PACK ||
         kind == TL_COMMAND_QUANTIZE;
}

// The operands of the launches for one token. The first names what the second reads before its PDL
// wait, so that it is written by then. The second has no TL_TOKEN_UP. A bias follows its B.
enum {
  TL_TOKEN_TARGET,
  TL_TOKEN_SOURCE,
  TL_TOKEN_IDS,
  TL_TOKEN_WEIGHTS,
  TL_TOKEN_DOWN,
  TL_TOKEN_UP
};

// Levels and the numbers of accesses must fit in 32 bits.
enum { TL_MAX_COMMANDS = 1 << 28, TL_MAX_ACCESSES = 1 << 30 };

typedef struct tl_call tl_call;

// Its operands are the program's accesses from `first_access`: the target first, then the sources.
// Those of a matmul have roles, and only the offset of their region until the program is planned.
typedef struct tl_command {
  tl_command_kind kind;
  uint32_t index;  // As the caller counts: from 0, with empty commands, and an expert layer as one.
  uint32_t first_access, access_count;
  bool needs_matmul;  // The planner sets this and the level.
  uint32_t level;     // Odd for matmuls, and even for everything else.
  union {
    struct {
      uint32_t use;
      tl_pool *pool;  // Of an alloc. Retained.
      uint64_t size;  // Of a resize.
    } memory;
    uint32_t pattern;
    struct {
      void *borrowed;  // NULL if the data is in `host_copy`.
      uint64_t pitch;  // Of the borrowed rows.
      tl_host_copy host_copy;
    } host;
    struct {
      uint32_t gemm;   // In the program's `gemms`.
      bool addressed;  // Its buffers were bound when it was recorded, so the gemm has addresses.
      bool follows_routed;  // It follows an expert layer's first matmul, which waited for routing.
    } matmul;
    tl_prefetch_target prefetch_target;
    uint64_t duration_ns;
    tl_call *call;  // Owned.
    tl_layer_shape layer;
    tl_weights_shape weights;
    tl_activations_shape activations;
  };
} tl_command;

// Whether a host thread may have to copy its bytes when its turn comes.
static inline bool tl_command_is_staged(const tl_command *command) {
  return command->kind == TL_COMMAND_DOWNLOAD ||
         (command->kind == TL_COMMAND_UPLOAD && !command->host.host_copy.pieces);
}

// One command, or the matmuls of one level.
typedef struct tl_step {
  uint32_t first, count;       // In the program's `order`.
  uint32_t batch, first_gemm;  // For matmuls: how many batches and matmuls come before it.
  bool in_place;  // Its matmuls are addressed, and follow each other in the program's `gemms`.
  bool has_late_address;  // It references a temporary or a parameter.
  bool needs_matmul;  // It could not join the batch before it, because it depends on one of those.
} tl_step;

// The span of a buffer that a list touches.
typedef struct tl_extent {
  uint64_t begin, end;
  uint32_t alignment;  // What its commands need of its address, if that is more than any element.
  bool written;
} tl_extent;

typedef struct tl_launches tl_launches;
typedef struct tl_replay tl_replay;

// Shared by its list and that list's jobs. Once it is planned, only `uses` and the last four
// fields change.
typedef struct tl_program {
  tl_refcount refs;
  tl_device *device;
  tl_task destroy_task;

  tl_use_set uses;
  tl_command *commands;
  tl_access *accesses;  // Their `buffer` is a number in `uses`.
  tl_gemm *gemms;
  size_t command_count, access_count, gemm_count;
  size_t command_capacity, access_capacity, gemm_capacity;
  size_t index_shift;      // The caller's count of commands less `command_count`, modulo 2^64.
  size_t addressed_count;  // Of the matmuls.
  bool may_conflict;       // Two of the matmuls' accesses share a written buffer.
  uint32_t allocs, frees, temporaries;  // Temporaries count in all three.
  uint32_t parameters;

  // The plan.
  uint32_t *order;
  tl_step *steps;
  size_t step_count, batch_count;
  uint32_t *scratch;
  size_t order_capacity, step_capacity, scratch_capacity;
  tl_hazards *hazards;
  tl_extent *extents;  // By use, if there are parameters.
  size_t extent_capacity;

  // Set under the list's lock, from the second submission on.
  tl_replay *replay;
  const char *no_replay;         // Why it will never have one. A literal.
  _Atomic uint32_t block_pause;  // Runs that go step by step, since the replay's block did not fit.

  tl_launches *_Atomic launches;  // One for each lane that has run it. Only ever pushed to.
} tl_program;

tl_status tl_program_create(tl_device *device, tl_program **out_program);

// Safe under the lock of a queue or a list.
void tl_program_release(tl_program *program);

// Empties a program that nothing else refers to, and keeps its host memory.
void tl_program_clear(tl_program *program);

// Orders the commands into steps.
tl_status tl_program_plan(tl_program *program);

static inline bool tl_program_is_repeatable(const tl_program *program) {
  return program->allocs == program->temporaries && program->frees == program->temporaries;
}

static inline const tl_command *tl_program_command(const tl_program *program, const tl_step *step,
                                                   uint32_t index) {
  return &program->commands[program->order[step->first + index]];
}

// ---- Recording ----
// A command, its accesses and its gemm are written behind the program's, and then committed.

// Sets `may_conflict` if one of the next matmul's accesses shares a written buffer with another
// access. The program had `old_uses` buffers before that matmul.
void tl_program_note_conflicts(tl_program *program, uint32_t old_uses, size_t access_count);

// Gives the command, for the caller to fill in what belongs to its kind.
static inline tl_command *tl_program_commit(tl_program *program, tl_command_kind kind,
                                            size_t access_count) {
  tl_command *command = &program->commands[program->command_count];
  command->kind = kind;
  command->index = (uint32_t)(program->command_count++ + program->index_shift);
  command->first_access = (uint32_t)program->access_count;
  command->access_count = (uint32_t)access_count;
  program->access_count += access_count;
  return command;
}

// The same for a matmul. `addressed` says that all of its buffers have their memory.
static inline void tl_program_commit_matmul(tl_program *program, size_t access_count,
                                            bool addressed) {
  tl_command *command = tl_program_commit(program, TL_COMMAND_MATMUL, access_count);
  command->matmul.gemm = (uint32_t)program->gemm_count++;
  command->matmul.addressed = addressed;
  command->matmul.follows_routed = false;
  program->addressed_count += addressed;
}

// Gives the commands from `first` on one index, since the caller recorded them as one.
void tl_program_count_as_one(tl_program *program, size_t first);

// These commit the alloc of a new buffer, and the free of one that the program references.
tl_status tl_program_add_alloc(tl_program *program, tl_pool *pool, tl_buffer *buffer,
                               uint32_t *out_use);
tl_status tl_program_add_free(tl_program *program, uint32_t use);

// The bytes of one of a matmul's accesses. Most lists never need them, so they are not recorded.
tl_region tl_matmul_region(const tl_gemm *gemm, const tl_access *access);

#endif  // SCHEDULER_PROGRAM_PROGRAM_H_
