#include "tests/shim/priority.h"

#include "pool/core/pool.h"
#include "tideline/memory.h"

static const tl_driver *real;
static tl_driver watched;
static int last_priority;

static CUresult create_stream(CUstream *out_stream, unsigned flags, int priority) {
  last_priority = priority;
  return real->stream_create(out_stream, flags, priority);
}

void shim_watch_priorities(tl_device *device, int *out_lowest, int *out_highest) {
  tl_context *context = tl_device_pool(device)->lanes->context;
  real = context->driver;
  watched = *real;
  watched.stream_create = create_stream;
  context->driver = &watched;
  tl_scope scope;
  if (tl_context_enter(context, &scope) == TL_OK) {
    (void)real->ctx_get_priority_range(out_lowest, out_highest);
  }
  tl_context_leave(&scope);
}

int shim_last_priority(void) { return last_priority; }
