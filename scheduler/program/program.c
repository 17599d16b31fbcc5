#include "scheduler/program/program.h"

#include <assert.h>

#include "base/alloc.h"
#include "scheduler/program/call.h"
#include "scheduler/program/launch_cache.h"
#include "scheduler/program/replay.h"

tl_status tl_program_create(tl_device *device, tl_program **out_program) {
  tl_program *program = tl_calloc(1, sizeof *program);
  if (!program) {
    return TL_NO_HOST_MEMORY("a list");
  }
  atomic_init(&program->refs, 1);
  program->device = tl_device_retain(device);
  tl_use_set_init(&program->uses);
  *out_program = program;
  return TL_OK;
}

void tl_program_note_conflicts(tl_program *program, uint32_t old_uses, size_t access_count) {
  const tl_access *accesses = &program->accesses[program->access_count];
  for (size_t i = 0; i < access_count && !program->may_conflict; ++i) {
    const uint32_t use = accesses[i].buffer;
    bool shared = use < old_uses;
    for (size_t j = 0; j < i && !shared; ++j) {
      shared = accesses[j].buffer == use;
    }
    program->may_conflict = shared && tl_use_at(&program->uses, use)->written;
  }
}

void tl_program_count_as_one(tl_program *program, size_t first) {
  for (size_t i = first + 1; i < program->command_count; ++i) {
    program->commands[i].index = program->commands[first].index;
    --program->index_shift;
  }
}

tl_status tl_program_add_alloc(tl_program *program, tl_pool *pool, tl_buffer *buffer,
                               uint32_t *out_use) {
  tl_use *use = NULL;
  TL_TRY(tl_use_set_add(&program->uses, buffer, true, &use));
  tl_command *command = tl_program_commit(program, TL_COMMAND_ALLOC, 0);
  command->memory.use = *out_use = use->position;
  command->memory.pool = pool;
  tl_pool_retain(pool);
  ++program->allocs;
  return TL_OK;
}

tl_status tl_program_add_free(tl_program *program, uint32_t use) {
  tl_use *freed = tl_use_at(&program->uses, use);
  TL_TRY(tl_use_set_add_free(freed));
  if (freed->allocates) {
    freed->number = program->temporaries++;
  }
  tl_program_commit(program, TL_COMMAND_FREE, 0)->memory.use = use;
  ++program->frees;
  return TL_OK;
}

// `batch` matrices of `rows` by `columns`, before any transposition. All counts are in elements.
static tl_region matrix_region(uint64_t offset, tl_type type, bool transposed, uint64_t rows,
                               uint64_t columns, uint64_t ld, uint64_t batch, uint64_t stride) {
  const uint64_t bytes = tl_type_bytes(type);
  return (tl_region){.offset = offset,
                     .width = (transposed ? rows : columns) * bytes,
                     .rows = transposed ? columns : rows,
                     .pitch = ld * bytes,
                     .count = batch,
                     .stride = stride * bytes};
}

tl_region tl_matmul_region(const tl_gemm *gemm, const tl_access *access) {
  const uint64_t offset = access->region.offset;
  const uint64_t columns = gemm->gating ? 2 * (uint64_t)gemm->n : gemm->n;  // Of B and of the bias.
  switch (access->role) {
    case TL_OPERAND_C:
      return matrix_region(offset, gemm->output_type, false, gemm->m, gemm->n, gemm->ldc,
                           gemm->batch, gemm->stride_c);
    case TL_OPERAND_A:
      return matrix_region(offset,
                           gemm->packed.format == TL_PACKED_FP8_BOTH ? TL_F8 : gemm->input_type,
                           gemm->a_transposed, gemm->source_rows ? gemm->source_rows : gemm->m,
                           gemm->k, gemm->lda, gemm->batch, gemm->stride_a);
    case TL_OPERAND_A_SCALES: {
      const uint64_t length = tl_max((uint64_t)gemm->m * tl_gemm_row_scales(gemm), 1);
      return matrix_region(offset, TL_F32, false, 1, length, length, 1, 0);
    }
    case TL_OPERAND_B:
      if (gemm->packed.format) {
        // Its slices are stored like rows of bytes.
        return matrix_region(offset, TL_F8, false, tl_ceil_div(columns, TL_PACKED_COLUMNS),
                             gemm->ldb, gemm->ldb, gemm->groups ? gemm->groups : gemm->batch,
                             gemm->stride_b);
      }
      return matrix_region(offset, gemm->input_type, gemm->b_transposed, gemm->k, columns,
                           gemm->ldb, gemm->groups ? gemm->groups : gemm->batch, gemm->stride_b);
    case TL_OPERAND_BIAS: {
      const uint64_t length = gemm->bias_per_row ? gemm->m : columns;
      return matrix_region(offset, gemm->bias_type, false, 1, length, length,
                           gemm->stride_bias ? gemm->groups : 1, gemm->stride_bias);
    }
    default: {
      // An int32 is stored like an f32.
      const uint64_t length = access->role == TL_OPERAND_OFFSETS ? gemm->groups : gemm->m;
      return matrix_region(offset, TL_F32, false, 1, length, length, 1, 0);
    }
  }
}

void tl_program_clear(tl_program *program) {
  assert(program->refs <= 1);
  for (size_t i = 0; program->gemm_count < program->command_count && i < program->command_count;
       ++i) {
    tl_command *command = &program->commands[i];
    if (command->kind == TL_COMMAND_ALLOC) {
      tl_pool_release_deferred(command->memory.pool);
    } else if (command->kind == TL_COMMAND_UPLOAD) {
      tl_host_copy_free(program->device->staging, &command->host.host_copy, &program->uses.ends);
    } else if (command->kind == TL_COMMAND_DISPATCH || command->kind == TL_COMMAND_NATIVE) {
      tl_call_destroy(command->call, program->device, &program->uses.ends);
    }
  }
  tl_launches_clear(program->launches);
  tl_use_set_truncate(&program->uses, 0);
  program->command_count = program->access_count = 0;
  program->gemm_count = program->addressed_count = program->index_shift = 0;
  program->may_conflict = false;
  program->allocs = program->frees = program->temporaries = program->parameters = 0;
  if (program->replay) {
    tl_replay_destroy(program->replay);
    program->replay = NULL;
    program->block_pause = 0;
  }
  program->no_replay = NULL;
}

static void destroy(tl_task *task) {
  tl_program *program = TL_CONTAINER(task, tl_program, destroy_task);
  tl_launches_destroy(program->launches);
  tl_use_set_destroy(&program->uses);
  tl_hazards_destroy(program->hazards);
  tl_free(program->commands);
  tl_free(program->accesses);
  tl_free(program->gemms);
  tl_free(program->order);
  tl_free(program->steps);
  tl_free(program->scratch);
  tl_free(program->extents);
  tl_device_release(program->device);
  tl_free(program);
}

void tl_program_release(tl_program *program) {
  if (program && tl_unref_private(&program->refs)) {
    // At once, so that the next job of a backlog can reuse the memory that this frees.
    tl_program_clear(program);
    tl_defer(&program->destroy_task, destroy);
  }
}
