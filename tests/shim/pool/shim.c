#include "tests/shim/pool/shim.h"

#include "pool/backend/source.h"
#include "pool/core/accounts.h"

const char *shim_pool_validate(tl_pool *pool) { return tl_pool_validate(pool); }

static struct {
  const tl_source_ops *real;
  tl_source_ops ops;
  void (*call)(void *data);
  void *data;
} interrupt;

static tl_status call_and_alloc(tl_source *source, tl_lane *lane, uint64_t size,
                                uint64_t *out_address) {
  source->ops = interrupt.real;
  interrupt.call(interrupt.data);
  return source->ops->alloc(source, lane, size, out_address);
}

void shim_pool_interrupt_fetch(tl_pool *pool, void (*call)(void *data), void *data) {
  interrupt.real = pool->source->ops;
  interrupt.ops = *interrupt.real;
  interrupt.ops.alloc = call_and_alloc;
  interrupt.call = call;
  interrupt.data = data;
  pool->source->ops = &interrupt.ops;
}
