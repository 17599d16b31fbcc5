#include "pool/core/trace.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/inline.h"
#include "base/profiler.h"

void tl_trace_init(tl_trace *trace, uint32_t track_group, const char *label) {
  static _Atomic uint32_t pools;  // Labels may repeat, and a counter is known by its name.
  pthread_mutex_init(&trace->lock, NULL);
  if (track_group) {
    trace->on = true;
    trace->track_group = track_group;
    (void)snprintf(trace->name, sizeof trace->name, "pool %" PRIu32 " (%s)", ++pools, label);
  }
}

static void count(const tl_trace *trace, const char *what, uint64_t bytes) {
  if (trace->track_group) {
    tl_profiler_write((tl_trace_event){TL_TRACE_COUNTER, trace->name, trace->track_group,
                                       .fields = TL_TRACE_FIELDS({what, .number = bytes})});
  }
}

void tl_trace_slabs(tl_trace *trace, uint64_t bytes) {
  if (bytes != trace->slab_bytes) {
    count(trace, "slab bytes", trace->slab_bytes = bytes);
  }
}

static tl_status io_error(const char *what, const char *path, int error) {
  char text[128];
  return TL_FAIL(TL_IO_ERROR, "could not %s the trace%s%s: %s", what, *path ? " " : "", path,
                 strerror_r(error, text, sizeof text));
}

static void check_write(tl_trace *trace, int result) {
  if (result < 0 && !trace->error) {
    trace->error = errno;
  }
}

tl_status tl_trace_start(tl_trace *trace, const char *path) {
  tl_status status = TL_OK;
  FILE *file = NULL;
  pthread_mutex_lock(&trace->lock);
  if (trace->file) {
    status = TL_FAIL(TL_INVALID_STATE, "the pool is already recording a trace");
  } else if (!(file = fopen(path, "we"))) {
    status = io_error("create", path, errno);
  } else {
    // A buffer would be written a second time by a forked child that exits.
    (void)setvbuf(file, NULL, _IONBF, 0);
    trace->file = file;
    trace->on = true;
    trace->first_id = trace->last_id + 1;
    trace->error = 0;
    check_write(trace, fputs("op,id,bytes\n", trace->file));
  }
  pthread_mutex_unlock(&trace->lock);
  return status;
}

tl_status tl_trace_stop(tl_trace *trace) {
  tl_status status = TL_OK;
  pthread_mutex_lock(&trace->lock);
  if (trace->file) {
    check_write(trace, fclose(trace->file));
    trace->file = NULL;
    trace->on = trace->track_group != 0;
    status = trace->error ? io_error("write", "", trace->error) : TL_OK;
  } else {
    status = TL_FAIL(TL_INVALID_STATE, "the pool is not recording a trace");
  }
  pthread_mutex_unlock(&trace->lock);
  return status;
}

static void write_row(tl_trace *trace, const char *operation, const tl_block *block) {
  check_write(trace, fprintf(trace->file, "%s,%" PRIu64 ",%" PRIu64 "\n", operation,
                             block->trace_id - trace->first_id, block->traced_size));
}

TL_NEVER_INLINE void tl_trace_alloc(tl_trace *trace, tl_block *block, uint64_t size) {
  pthread_mutex_lock(&trace->lock);
  block->trace_id = trace->file ? ++trace->last_id : 0;
  block->traced_size = size;
  block->traced = true;
  if (trace->file) {
    write_row(trace, "alloc", block);
  }
  count(trace, "allocated bytes", trace->allocated_bytes += size);
  pthread_mutex_unlock(&trace->lock);
}

TL_NEVER_INLINE void tl_trace_free(tl_trace *trace, tl_block *block) {
  pthread_mutex_lock(&trace->lock);
  if (trace->file && block->trace_id >= trace->first_id) {
    write_row(trace, "free", block);
  }
  block->traced = false;
  count(trace, "allocated bytes", trace->allocated_bytes -= block->traced_size);
  pthread_mutex_unlock(&trace->lock);
}
