// Gives each command of a program a level, and turns the levels into steps.
//
// Matmuls take odd levels, and those of one level share launches. All other commands take even
// levels, and those of one level are issued one by one in the order that they were recorded, so
// they may depend on each other.
#include <assert.h>
#include <string.h>

#include "base/alloc.h"
#include "scheduler/program/program.h"

typedef struct planner {
  tl_program *program;
  bool has_memory_commands;
  uint32_t *allocated,
      *used;  // If so, for each buffer: the level of its alloc, and of its last use.
  uint32_t barrier, last_free, last_host, last_native, highest;
} planner;

static uint32_t higher(uint32_t a, uint32_t b) { return a > b ? a : b; }
static uint32_t even_from(uint32_t level) { return (level + 1) & ~1U; }

static uint32_t place_access(planner *plan, tl_command *command) {
  tl_program *program = plan->program;
  const tl_access *accesses = &program->accesses[command->first_access];
  const uint32_t above =
      tl_hazards_lowest(program->hazards, command->first_access, command->access_count);
  uint32_t level = higher(plan->barrier, above & ~1U);
  for (uint32_t i = 0; plan->has_memory_commands && i < command->access_count; ++i) {
    level = higher(level, plan->allocated[accesses[i].buffer]);
  }
  if (command->kind == TL_COMMAND_MATMUL) {
    level |= 1;
    command->needs_matmul = above + 1 == level;
  } else if (command->kind == TL_COMMAND_DOWNLOAD ||
             (command->kind == TL_COMMAND_UPLOAD && command->host.borrowed)) {
    // Borrowed host ranges may overlap too, so these keep their order.
    level = plan->last_host = higher(level, plan->last_host);
  } else if (command->kind == TL_COMMAND_NATIVE) {
    level = plan->last_native = higher(level, plan->last_native);
  }
  tl_hazards_place(program->hazards, command->first_access, command->access_count, level);
  for (uint32_t i = 0; plan->has_memory_commands && i < command->access_count; ++i) {
    plan->used[accesses[i].buffer] = higher(plan->used[accesses[i].buffer], level);
  }
  return level;
}

static uint32_t place(planner *plan, tl_command *command) {
  switch (command->kind) {
    case TL_COMMAND_ALLOC: {
      // Never above an earlier free, so that the list needs no more memory than it would in order.
      const uint32_t use = command->memory.use;
      return plan->allocated[use] = plan->used[use] = higher(plan->barrier, plan->last_free);
    }
    case TL_COMMAND_FREE: {
      const uint32_t level = higher(plan->barrier, even_from(plan->used[command->memory.use]));
      plan->last_free = higher(plan->last_free, level);
      return level;
    }
    default:  // A resize too.
      // Nothing is known of what a command with no ranges does, so none moves across it.
      return command->access_count ? place_access(plan, command)
                                   : (plan->barrier = even_from(plan->highest));
  }
}

// A counting sort, which keeps the recorded order within a level.
static void sort_by_level(tl_program *program, uint32_t highest) {
  uint32_t *starts = program->scratch;
  memset(starts, 0, (highest + 2) * sizeof *starts);
  for (size_t i = 0; i < program->command_count; ++i) {
    ++starts[program->commands[i].level + 1];
  }
  for (uint32_t level = 1; level <= highest; ++level) {
    starts[level] += starts[level - 1];
  }
  for (size_t i = 0; i < program->command_count; ++i) {
    program->order[starts[program->commands[i].level]++] = (uint32_t)i;
  }
}

static bool has_late_address(const tl_program *program, const tl_command *command) {
  for (uint32_t i = 0; (program->temporaries || program->parameters) && i < command->access_count;
       ++i) {
    const tl_use *use =
        tl_use_at(&program->uses, program->accesses[command->first_access + i].buffer);
    if (use->is_parameter || tl_use_is_temporary(use)) {
      return true;
    }
  }
  return false;
}

// Recording has checked this as if a parameter were aligned. An expert layer's first launch has its
// scratch and its ids.
static uint32_t wide_alignment(const tl_program *program, const tl_command *command,
                               uint32_t operand) {
  switch (command->kind) {
    case TL_COMMAND_MATMUL:
      return program->accesses[command->first_access + operand].role == TL_OPERAND_B &&
                     program->gemms[command->matmul.gemm].packed.format
                 ? TL_PACKED_ALIGNMENT
                 : 0;
    case TL_COMMAND_PACK:
      return operand == (command->weights.checkpoint ? 0 : 1) ? TL_PACKED_ALIGNMENT : 0;
    case TL_COMMAND_ROUTE:
      return operand == 0 ? TL_COMBINE_VECTOR_BYTES : operand == 1 ? command->layer.id_bytes : 0;
    case TL_COMMAND_TOKEN_UP:
      return operand == TL_TOKEN_TARGET ? TL_COMBINE_VECTOR_BYTES
             : operand == TL_TOKEN_IDS  ? command->layer.id_bytes
                                        : 0;
    default:
      return 0;
  }
}

static tl_status find_extents(tl_program *program) {
  TL_TRY(TL_RESERVE(program->extents, program->extent_capacity, program->uses.count));
  for (uint32_t i = 0; i < program->uses.count; ++i) {
    program->extents[i] = (tl_extent){0};
  }
  for (size_t i = 0; i < program->command_count; ++i) {
    const tl_command *command = &program->commands[i];
    for (uint32_t j = 0; j < command->access_count; ++j) {
      const tl_access *access = &program->accesses[command->first_access + j];
      tl_extent *extent = &program->extents[access->buffer];
      extent->begin =
          extent->end ? tl_min(extent->begin, access->region.offset) : access->region.offset;
      extent->end = tl_max(extent->end, tl_region_last(&access->region) + 1);
      extent->alignment = higher(extent->alignment, wide_alignment(program, command, j));
      extent->written |= access->write;
    }
  }
  return TL_OK;
}

static void make_steps(tl_program *program) {
  program->step_count = program->batch_count = 0;
  uint32_t gemms = 0;
  const tl_command *previous = NULL;
  for (uint32_t i = 0; i < program->command_count; ++i) {
    const tl_command *command = &program->commands[program->order[i]];
    const bool is_matmul = command->kind == TL_COMMAND_MATMUL;
    const bool joins = is_matmul && previous && command->level == previous->level;
    if (!joins) {
      program->steps[program->step_count++] = (tl_step){.first = i,
                                                        .batch = (uint32_t)program->batch_count,
                                                        .first_gemm = gemms,
                                                        .in_place = true};
      program->batch_count += is_matmul;
    }
    tl_step *step = &program->steps[program->step_count - 1];
    ++step->count;
    step->in_place &= is_matmul && command->matmul.addressed &&
                      (!joins || command->matmul.gemm == previous->matmul.gemm + 1);
    step->has_late_address |= has_late_address(program, command);
    step->needs_matmul |= is_matmul && command->needs_matmul;
    gemms += is_matmul;
    previous = command;
  }
}

// Recording has shown that the commands are independent matmuls on bound buffers, and nothing
// will ask for their regions.
static bool is_one_batch(const tl_program *program) {
  return program->command_count && program->addressed_count == program->command_count &&
         !program->may_conflict && !program->parameters &&
         !(program->uses.traits & (TL_TRAIT_AUTO_PREFETCH | TL_TRAIT_GROWABLE));
}

static void make_one_step(tl_program *program) {
  const uint32_t count = (uint32_t)program->command_count;
  for (uint32_t i = 0; i < count; ++i) {
    program->order[i] = i;
  }
  program->steps[0] = (tl_step){.count = count, .in_place = true};
  program->step_count = program->batch_count = 1;
}

static void find_matmul_regions(tl_program *program) {
  for (size_t i = 0; program->gemm_count && i < program->command_count; ++i) {
    const tl_command *command = &program->commands[i];
    for (uint32_t j = 0; command->kind == TL_COMMAND_MATMUL && j < command->access_count; ++j) {
      tl_access *access = &program->accesses[command->first_access + j];
      access->region = tl_matmul_region(&program->gemms[command->matmul.gemm], access);
    }
  }
}

static tl_status make_levels(tl_program *program) {
  const size_t count = program->command_count;
  const size_t buffers = program->uses.count;
  TL_TRY(TL_RESERVE(program->scratch, program->scratch_capacity, 2 * tl_max(count, buffers) + 4));
  TL_TRY(tl_hazards_prepare(program->accesses, program->access_count, buffers, &program->hazards));
  planner plan = {program, program->allocs || program->frees, .allocated = program->scratch,
                  .used = program->scratch + buffers};
  if (plan.has_memory_commands) {
    memset(program->scratch, 0, 2 * buffers * sizeof *program->scratch);
  }
  for (size_t i = 0; i < count; ++i) {
    tl_command *command = &program->commands[i];
    command->level = place(&plan, command);
    assert((command->level & 1) == (command->kind == TL_COMMAND_MATMUL));
    plan.highest = higher(plan.highest, command->level);
  }
  assert(plan.highest <= 2 * count);  // Which is what `scratch` has room for.
  sort_by_level(program, plan.highest);
  return TL_OK;
}

tl_status tl_program_plan(tl_program *program) {
  TL_TRY(TL_RESERVE(program->order, program->order_capacity, program->command_count));
  TL_TRY(TL_RESERVE(program->steps, program->step_capacity, program->command_count));
  if (is_one_batch(program)) {
    make_one_step(program);
  } else {
    find_matmul_regions(program);
    TL_TRY(make_levels(program));
    make_steps(program);
  }
  return program->parameters ? find_extents(program) : TL_OK;
}
