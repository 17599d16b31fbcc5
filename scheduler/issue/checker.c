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
static void set_origin(tl_run *run, size_t first, size_t end) {
  static _Atomic uint64_t last_origin;
  run->origin = run->origin ? run->origin : ++last_origin;
  tl_origin_range *ranges = calloc(find_ranges(run, first, end, NULL) + 1, sizeof *ranges);
  checker_of(run)->set_origin(run->origin, run->label, ranges,
                              ranges ? find_ranges(run, first, end, ranges) : 0);
  free(ranges);
}

void tl_checker_enter(tl_run *run, size_t end) { set_origin(run, run->next_step, end); }

void tl_checker_leave(const tl_run *run) { checker_of(run)->set_origin(0, NULL, NULL, 0); }

// Such a command can give memory its address, or order the stream after other work.
static bool settles_order(const tl_program *program, size_t step) {
  const tl_command_kind kind = tl_program_command(program, &program->steps[step], 0)->kind;
  return kind == TL_COMMAND_ALLOC || kind == TL_COMMAND_RESIZE || kind == TL_COMMAND_NATIVE;
}

void tl_checker_declare_transfers(tl_run *run) {
  const tl_program *program = run->program;
  if (tl_device_is_legacy(program->device) ||
      (run->next_step && !settles_order(program, run->next_step - 1))) {
    return;
  }
  for (size_t step = run->next_step; step < program->step_count && !settles_order(program, step);
       ++step) {
    const tl_command *command = tl_program_command(program, &program->steps[step], 0);
    if (tl_command_is_staged(command)) {
      const tl_access *access = &program->accesses[command->first_access];
      if (!tl_use_is_temporary(tl_use_at(&program->uses, access->buffer))) {
        set_origin(run, step, step + 1);
        checker_of(run)->declare_transfer(run->lane->stream, tl_run_address(run, command, 0),
                                          access->region.width, access->region.rows,
                                          access->region.pitch, access->write);
      }
    }
  }
}

void tl_checker_end_run(tl_run *run, bool failed) {
  checker_of(run)->end_transfers(run->origin, failed);
  run->origin = 0;
}
