#include "pool/backend/create.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/arguments.h"
#include "pool/backend/elastic.h"
#include "pool/backend/slabs.h"

static tl_status check_options(const tl_capabilities *caps, const tl_pool_options *options) {
  const uint32_t unknown =
      options->flags & ~(uint32_t)(TL_POOL_NO_AUTO_PREFETCH | TL_POOL_OVERSUBSCRIBE |
                                   TL_POOL_ELASTIC | TL_POOL_SEPARATE_MEDIUM | TL_POOL_SOFT_LIMIT);
  if (unknown) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "unknown pool flags 0x%" PRIx32, unknown);
  }
  if (options->flags & TL_POOL_ELASTIC && options->kind != TL_MEMORY_DEVICE) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "only a pool of device memory can be elastic");
  }
  if (!(options->flags & TL_POOL_ELASTIC) &&
      (options->page_bytes || options->flags & TL_POOL_SOFT_LIMIT)) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "%s needs TL_POOL_ELASTIC",
                   options->page_bytes ? "page_bytes" : "TL_POOL_SOFT_LIMIT");
  }
  return tl_kind_require("pool", caps, options->kind, 0, TL_COMPATIBLE_ALLOCATE);
}

tl_status tl_pool_new(tl_pool_set *pool_set, const tl_pool_options *options, tl_pool **out_pool) {
  tl_context *context = pool_set->lanes->context;
  tl_pool_options chosen;
  TL_TRY(TL_READ_STRUCT(tl_pool_options, budget_bytes, options, &chosen));
  TL_TRY(check_options(&context->caps, &chosen));
  TL_TRY(tl_context_check(context));
  tl_workers_throttle(pool_set->lanes->workers);
  tl_pool_set_throttle(pool_set);
  tl_pool *pool = tl_calloc(1, sizeof *pool);
  if (!pool) {
    return TL_NO_HOST_MEMORY("a pool");
  }
  pool->traits = tl_kind_traits(&context->caps, chosen.kind) &
                 ~(chosen.flags & TL_POOL_NO_AUTO_PREFETCH ? TL_TRAIT_AUTO_PREFETCH : 0);
  pool->traits |= chosen.flags & TL_POOL_ELASTIC ? TL_TRAIT_ELASTIC : 0;
  pool->lanes = pool_set->lanes;
  pool->pool_set = pool_set;
  pool->budget = chosen.budget_bytes;
  tl_scope scope;
  tl_status status = tl_context_enter(context, &scope);
  if (status == TL_OK) {
    status = chosen.flags & TL_POOL_ELASTIC
                 ? tl_elastic_open(pool, &chosen)
                 : tl_slabs_open(pool, chosen.flags & TL_POOL_OVERSUBSCRIBE);
  }
  tl_context_leave(&scope);
  if (status != TL_OK) {
    tl_free(pool);
    return status;
  }
  tl_pool_start(pool, chosen.label);
  *out_pool = pool;
  return TL_OK;
}
