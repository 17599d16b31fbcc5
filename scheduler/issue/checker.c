#include "scheduler/issue/checker.h"

#include <stdlib.h>

static const tl_checker *checker_of(const tl_run *run) {
  return run->lane->context->driver->checker;
}

static tl_origin_range range_of(const tl_run *run, const tl_command *command, uint32_t operand) {
  const tl_region region = tl_run_region(run, command, operand);
  const uint64_t begin = tl_run_address(run, command, operand);
  return (tl_origin_range){begin, begin + (tl_region_last(&region) - region.offset) + 1,
                           tl_run_buffer(run, command, operand, &(uint64_t){0})->label,
                           command->index,
                           run->program->accesses[command->first_access + operand].write};
}

// Counts them, and writes them if there is room.
static size_t find_ranges(const tl_run *run, size_t first, size_t end, tl_origin_range *ranges) {
  size_t count = 0;
  for (const tl_step *step = &run->program->steps[first]; step < &run->program->steps[end];
       ++step) {
    for (uint32_t i = 0; i < step->count; ++i) {
      const tl_command *command = tl_program_command(run->program, step, i);
      for (uint32_t j = 0; ranges && j < command->access_count; ++j) {
        ranges[count + j] = range_of(run, command, j);
      }
      count += command->access_count;
    }
  }
  return count;
}

// The memory is the checker's, so it is not from tl_malloc(). Without it, findings only say less.
void tl_checker_enter(tl_run *run, size_t end) {
  static _Atomic uint64_t last_origin;
  const size_t first = run->next_step;
  run->origin = run->origin ? run->origin : ++last_origin;
  tl_origin_range *ranges = calloc(find_ranges(run, first, end, NULL) + 1, sizeof *ranges);
  checker_of(run)->set_origin(run->origin, run->label, ranges,
                              ranges ? find_ranges(run, first, end, ranges) : 0);
  free(ranges);
}

void tl_checker_leave(const tl_run *run) { checker_of(run)->set_origin(0, NULL, NULL, 0); }

static void follow_allocs(const tl_run *run, const tl_use_set *uses) {
  for (uint32_t i = 0; i < uses->count; ++i) {
    const tl_use *use = tl_use_at(uses, i);
    if (use->allocates || use->is_parameter || !use->buffer->alloc_fence.lane) {
      continue;
    }
    if (use->buffer->size) {
      checker_of(run)->follow_alloc(run->lane->stream, use->buffer->address);
    } else {
      checker_of(run)->follow_actual(run->lane->stream);  // It has no address to be known by.
    }
  }
}

void tl_checker_follow_allocs(const tl_run *run) {
  follow_allocs(run, &run->program->uses);
  if (run->bindings) {
    follow_allocs(run, &run->bindings->uses);
  }
}
