#include "scheduler/program/launch_cache.h"

#include "base/alloc.h"

tl_status tl_launches_for(tl_program *program, tl_lane *lane, tl_launches **out_launches) {
  tl_launches *launches = program->launches;
  while (launches && launches->lane != lane) {
    launches = launches->next;
  }
  if (!launches) {
    if (!(launches = tl_calloc(1, sizeof *launches))) {
      return TL_NO_HOST_MEMORY("a list's launches");
    }
    launches->lane = lane;
    launches->next = program->launches;
    while (!atomic_compare_exchange_weak(&program->launches, &launches->next, launches)) {
    }
  }
  TL_TRY(TL_RESERVE(launches->gemms, launches->gemm_capacity, program->gemm_count));
  const size_t initialised = launches->batch_capacity;
  TL_TRY(TL_RESERVE(launches->batches, launches->batch_capacity, program->batch_count));
  for (size_t i = initialised; i < launches->batch_capacity; ++i) {
    launches->batches[i] = (tl_batch){0};
  }
  *out_launches = launches;
  return TL_OK;
}

void tl_batch_forget(tl_batch *batch, tl_lane *lane) {
  if (batch->table) {
    tl_pool_free_block_after(batch->table, lane);
  }
  batch->table = NULL;
  batch->state = TL_UNPLANNED;
}

void tl_launches_clear(tl_launches *first) {
  for (tl_launches *launches = first; launches; launches = launches->next) {
    for (size_t i = 0; i < launches->batch_capacity; ++i) {
      tl_batch_forget(&launches->batches[i], launches->lane);
    }
    if (launches->graphs) {
      for (size_t i = 0; i < launches->graph_count; ++i) {
        tl_graph_destroy(launches->graphs[i].graph);
      }
      tl_free(launches->graphs);
      tl_free(launches->addresses);
      launches->graphs = NULL;
    }
  }
}

void tl_launches_destroy(tl_launches *first) {
  while (first) {
    tl_launches *launches = first;
    first = launches->next;
    for (size_t i = 0; i < launches->batch_capacity; ++i) {
      tl_gemm_batch_destroy(launches->batches[i].plan);
    }
    tl_free(launches->batches);
    tl_free(launches->gemms);
    tl_free(launches);
  }
}
