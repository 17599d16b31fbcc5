#include "scheduler/program/replay.h"

#include "base/alloc.h"
#include "driver/graph.h"

// A graph costs the host half of one launch. But its first kernel cannot overlap the work before
// it, which costs the GPU about as much as one launch saves.
enum { FEWEST_KERNELS = 3 };

static tl_command_kind kind_of(const tl_program *program, size_t step) {
  return tl_program_command(program, &program->steps[step], 0)->kind;
}

// Writes the ranges if there is room, and counts them. A repeatable list's allocs and frees are
// its temporaries', which a replay does not issue.
static size_t find_graph_ranges(const tl_program *program, tl_graph_range *graph_ranges) {
  size_t count = 0;
  uint32_t first = 0;
  uint32_t kernels = 0;
  for (uint32_t step = 0; step <= program->step_count; ++step) {
    const tl_command_kind kind =
        step < program->step_count ? kind_of(program, step) : TL_COMMAND_DELAY;
    if (tl_command_is_kernel(kind) || kind == TL_COMMAND_ALLOC || kind == TL_COMMAND_FREE) {
      kernels += tl_command_is_kernel(kind);
      continue;
    }
    if (kernels >= FEWEST_KERNELS && graph_ranges) {
      graph_ranges[count] = (tl_graph_range){first, step};
    }
    count += kernels >= FEWEST_KERNELS;
    first = step + 1;
    kernels = 0;
  }
  return count;
}

static bool place_temporary(tl_replay *replay, tl_tlsf *tlsf, const tl_command *command,
                            const tl_use *use, tl_block **out_block) {
  const uint64_t size = tl_round_up(use->buffer->size, TL_BUFFER_ALIGNMENT);
  if (size > TL_TLSF_MAX_SIZE || tl_tlsf_reserve(tlsf) != TL_OK ||
      !(*out_block = tl_tlsf_alloc(tlsf, size, false, UINT64_MAX))) {
    return false;
  }
  replay->pool = command->memory.pool;
  replay->offsets[use->number] = (*out_block)->address;
  replay->block_bytes = tl_max(replay->block_bytes, (*out_block)->address + size);
  return true;
}

// Simulates the allocs and frees on an unbounded slab, so that temporaries share memory by
// lifetime.
static bool pack(const tl_program *program, tl_replay *replay, tl_tlsf *tlsf, tl_block **blocks) {
  tl_tlsf_add_slab(tlsf, 0, TL_TLSF_MAX_SIZE);
  bool packed = true;
  for (size_t step = 0; step < program->step_count; ++step) {
    const tl_command *command = tl_program_command(program, &program->steps[step], 0);
    if (command->kind != TL_COMMAND_ALLOC && command->kind != TL_COMMAND_FREE) {
      continue;
    }
    const tl_use *use = tl_use_at(&program->uses, command->memory.use);
    if (command->kind == TL_COMMAND_ALLOC && use->buffer->size) {
      packed = packed && place_temporary(replay, tlsf, command, use, &blocks[use->number]);
    } else if (blocks[use->number]) {
      tl_tlsf_free(blocks[use->number]);
    }
  }
  (void)tl_tlsf_remove_slab(tlsf, &(uint64_t){0}, &(uint64_t){0});
  return packed;
}

static bool pack_temporaries(const tl_program *program, tl_replay *replay) {
  tl_tlsf *tlsf = tl_calloc(1, sizeof *tlsf);
  tl_block **blocks = (tl_block **)tl_calloc(program->temporaries, sizeof(tl_block *));
  replay->offsets = tl_calloc(program->temporaries, sizeof *replay->offsets);
  bool packed = tlsf && blocks && replay->offsets;
  if (packed) {
    packed = tl_tlsf_reserve(tlsf) == TL_OK && pack(program, replay, tlsf, blocks);
    tl_tlsf_destroy(tlsf);
  }
  tl_free((void *)blocks);
  tl_free(tlsf);
  return packed;
}

static const char *find_obstacle(const tl_program *program) {
  if (!tl_graphs_supported(program->device->context)) {
    return "graphs need a driver for CUDA 12.0 or later";
  }
  // Prefetches come between launches, and depend on what the host has done since the last run.
  if (program->uses.traits & TL_TRAIT_AUTO_PREFETCH) {
    return "it uses managed memory that is prefetched";
  }
  if (!find_graph_ranges(program, NULL)) {
    return "it has no three kernels in a row, and fewer are faster without a graph";
  }
  const tl_pool *pool = NULL;
  for (const tl_command *command = program->commands;
       program->temporaries && command < program->commands + program->command_count; ++command) {
    // The block lasts for the whole run, and a resize may need the memory of a freed temporary.
    if (command->kind == TL_COMMAND_RESIZE) {
      return "it has both temporaries and a resize";
    }
    if (command->kind == TL_COMMAND_ALLOC &&
        tl_use_at(&program->uses, command->memory.use)->buffer->size) {
      if (pool && pool != command->memory.pool) {
        return "its temporaries come from several pools";
      }
      pool = command->memory.pool;
    }
  }
  return NULL;
}

void tl_replay_plan(tl_program *program) {
  if (program->replay || program->no_replay || (program->no_replay = find_obstacle(program))) {
    return;
  }
  tl_replay *replay =
      tl_calloc(1, sizeof *replay + find_graph_ranges(program, NULL) * sizeof(tl_graph_range));
  if (replay && (!program->temporaries || pack_temporaries(program, replay))) {
    replay->graph_range_count = find_graph_ranges(program, replay->graph_ranges);
    program->replay = replay;
  } else {
    tl_replay_destroy(replay);
  }
}

void tl_replay_destroy(tl_replay *replay) {
  if (replay) {
    tl_free(replay->offsets);
    tl_free(replay);
  }
}
