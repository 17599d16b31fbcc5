#include "pool/buffer/import.h"

#include <inttypes.h>
#include <search.h>

#include "base/alloc.h"
#include "base/arguments.h"
#include "base/clock.h"
#include "base/inline.h"
#include "semaphores/capture.h"
#include "semaphores/clean_up.h"

enum { CAPTURE_PATIENCE_NS = 500000000 };

typedef struct imported {
  tl_block block;  // Its `buffer` is NULL once the import is ending. The table's lock guards that.
  tl_pool_set *pool_set;
  tl_import request;
  bool registered;  // By the library, and not by the caller.
  tl_clean_up end;
} imported;

// The imports that have bytes. It spans all devices, as registrations do.
static struct {
  pthread_mutex_t lock;  // Guards the rest. No other lock is taken under it.
  pthread_cond_t removed;
  void *tree;  // For tsearch(), in which ranges that overlap are equal.
} table = {.lock = PTHREAD_MUTEX_INITIALIZER};

__attribute__((constructor)) static void init_table(void) { tl_cond_init(&table.removed); }

static uint64_t start_of(const imported *import) { return (uintptr_t)import->request.pointer; }
static uint64_t end_of(const imported *import) { return start_of(import) + import->request.size; }

static int compare(const void *left, const void *right) {
  return (start_of(left) >= end_of(right)) - (end_of(left) <= start_of(right));
}

// An import that shares a byte with the range, or NULL.
static const imported *find_overlap(uint64_t start, uint64_t end) {
  const imported key = {.request = {.pointer = (void *)start,
                                    .size = end - start}};  // NOLINT(performance-no-int-to-ptr)
  const imported *const *found =
      start < end ? (const imported *const *)tfind(&key, &table.tree, compare) : NULL;
  return found ? *found : NULL;
}

// One that has not begun to end.
// NOLINTNEXTLINE(misc-no-recursion): it goes no deeper than the tree.
static const imported *find_live_overlap(uint64_t start, uint64_t end) {
  const imported *other = find_overlap(start, end);
  if (!other || other->block.buffer) {
    return other;
  }
  const imported *below = find_live_overlap(start, start_of(other));
  return below ? below : find_live_overlap(end_of(other), end);
}

// An import may be unable to end before a capture has. Nothing tells whether this thread is the one
// that has to end that capture, so it waits only so long.
static tl_status await_end_locked(const imported *ending) {
  tl_lanes *lanes = tl_lanes_retain(ending->pool_set->lanes);
  bool captured = false;
  if (!tl_cond_wait_until(&table.removed, &table.lock, tl_deadline(CAPTURE_PATIENCE_NS))) {
    pthread_mutex_unlock(&table.lock);
    captured = tl_lanes_check_captures(lanes) != TL_OK;
    pthread_mutex_lock(&table.lock);
  }
  tl_lanes_release(lanes);
  return captured ? TL_FAIL(TL_INVALID_STATE,
                            "import: an earlier import of the range cannot end while a queue's "
                            "stream is being captured; keep that import until the capture is over")
                  : TL_OK;
}

static tl_status enter_locked(imported *import) {
  for (const imported *ending; (ending = find_overlap(start_of(import), end_of(import)));) {
    const imported *other = find_live_overlap(start_of(import), end_of(import));
    if (other) {
      return TL_FAIL(TL_INVALID_STATE,
                     "import: the %" PRIu64 " bytes at %p overlap %s, imported at %p",
                     import->request.size, import->request.pointer,
                     tl_buffer_describe(other->block.buffer).text, other->request.pointer);
    }
    TL_TRY(await_end_locked(ending));
  }
  return !tl_alloc_is_refused() && tsearch(import, &table.tree, compare)
             ? TL_OK
             : TL_NO_HOST_MEMORY("an import");
}

static void leave_table(const imported *import) {
  pthread_mutex_lock(&table.lock);
  (void)tdelete(import, &table.tree, compare);
  pthread_cond_broadcast(&table.removed);
  pthread_mutex_unlock(&table.lock);
}

// What the driver knows of an address. All zero if it knows nothing.
typedef struct allocation {
  unsigned type;  // CUmemorytype
  int ordinal;
  CUdeviceptr start;
  size_t size;
  unsigned access;  // CUDA_POINTER_ATTRIBUTE_ACCESS_FLAGS, from CUDA 11.1.
} allocation;

static tl_status look_up(tl_context *context, uint64_t address, allocation *out) {
  CUpointer_attribute wanted[] = {
      CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
      CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
      CU_POINTER_ATTRIBUTE_ACCESS_FLAGS};
  void *values[] = {&out->type, &out->ordinal, &out->start, &out->size, &out->access};
  *out = (allocation){.access = CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE};
  return TL_CU(context, pointer_get_attributes,
               TL_COUNT_OF(wanted) - (context->caps.driver_version < 11010), wanted, values,
               address);
}

static bool lies_within(const imported *import, const allocation *found) {
  return start_of(import) >= found->start && end_of(import) <= found->start + found->size;
}

static tl_status refuse_range(const imported *import, const char *problem) {
  return TL_FAIL(TL_INVALID_ARGUMENT, "import: the %" PRIu64 " bytes at %p %s",
                 import->request.size, import->request.pointer, problem);
}

static tl_status check_access(const imported *import, unsigned access) {
  if (access == CU_POINTER_ATTRIBUTE_ACCESS_FLAG_NONE) {
    return refuse_range(import, "include addresses that have no memory mapped for this device");
  }
  return access == CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ &&
                 !(import->request.flags & TL_IMPORT_READ_ONLY)
             ? refuse_range(import, "are read-only for the device, which needs TL_IMPORT_READ_ONLY")
             : TL_OK;
}

// The range of a reservation of virtual memory says nothing of how much of it is mapped. Pages are
// the smallest that can be, so one question for each covers it.
static tl_status check_mapped(const imported *import, tl_context *context) {
  const uint64_t page = context->caps.page_bytes;
  for (uint64_t address = start_of(import); page && address < end_of(import);
       address = tl_round_up(address + 1, page)) {
    allocation there;
    TL_TRY(look_up(context, address, &there));
    TL_TRY(check_access(import, there.type ? there.access : CU_POINTER_ATTRIBUTE_ACCESS_FLAG_NONE));
  }
  return TL_OK;
}

static tl_status attach_device(imported *import, tl_context *context, const allocation *found) {
  if (found->type != CU_MEMORYTYPE_DEVICE) {
    return refuse_range(import, "are not device memory; host memory has the kind 'imported-host'");
  }
  if (found->ordinal != (int)context->ordinal) {
    return refuse_range(import, "belong to another device");
  }
  import->block.address = start_of(import);
  return lies_within(import, found) ? check_mapped(import, context)
                                    : refuse_range(import, "pass the end of their allocation");
}

// Whether the caller has pinned the whole range. Another import's pin would not last.
static bool is_pinned_by_caller(const imported *import, const allocation *found) {
  bool pinned = found->type == CU_MEMORYTYPE_HOST && lies_within(import, found);
  pthread_mutex_lock(&table.lock);
  const imported *pinner = find_overlap(found->start, found->start + 1);
  pinned = pinned && !(pinner && pinner->registered);
  pthread_mutex_unlock(&table.lock);
  return pinned;
}

static tl_status attach_host(imported *import, tl_context *context, const allocation *found) {
  const tl_import *request = &import->request;
  if (found->type == CU_MEMORYTYPE_DEVICE) {
    return refuse_range(import, "are device or managed memory, whose kind is 'imported-device'");
  }
  if (is_pinned_by_caller(import, found)) {
    TL_TRY(found->access ? check_access(import, found->access) : TL_OK);
  } else {
    const bool read_only =
        (request->flags & TL_IMPORT_READ_ONLY) && context->caps.read_only_registration;
    const CUresult result = context->driver->mem_host_register(
        request->pointer, request->size,
        CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP |
            (read_only ? CU_MEMHOSTREGISTER_READ_ONLY : 0));
    if (result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) {
      return refuse_range(import, "are partly pinned already");
    }
    if (!read_only && (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_PERMITTED)) {
      return refuse_range(import,
                          "cannot be pinned for writing; memory that is mapped read-only needs "
                          "TL_IMPORT_READ_ONLY, and a device that supports it");
    }
    TL_TRY(tl_context_result(context, result, tl_driver_names.mem_host_register));
    pthread_mutex_lock(&table.lock);
    import->registered = true;
    pthread_mutex_unlock(&table.lock);
  }
  CUdeviceptr address = 0;
  TL_TRY(TL_CU(context, mem_host_get_device_pointer, &address, request->pointer, 0));
  import->block.address = address;
  return TL_OK;
}

// Unregistering stalls behind the whole device.
static void detach(const imported *import) {
  if (import->registered) {
    tl_context *context = import->pool_set->lanes->context;
    tl_scope scope;
    tl_context_enter_to_clean_up(context, &scope);
    TL_CU_UNDO(context, mem_host_unregister, import->request.pointer);
    tl_context_leave(&scope);
  }
  leave_table(import);
}

static tl_status attach(imported *import) {
  pthread_mutex_lock(&table.lock);
  tl_status status = enter_locked(import);
  pthread_mutex_unlock(&table.lock);
  TL_TRY(status);
  tl_context *context = import->pool_set->lanes->context;
  tl_scope scope;
  allocation found;
  if ((status = tl_context_enter(context, &scope)) == TL_OK &&
      (status = look_up(context, start_of(import), &found)) == TL_OK) {
    status = import->request.kind == TL_MEMORY_IMPORTED_HOST
                 ? attach_host(import, context, &found)
                 : attach_device(import, context, &found);
  }
  tl_context_leave(&scope);
  if (status != TL_OK) {
    detach(import);
  }
  return status;
}

static tl_status check_request(tl_context *context, const tl_import *request) {
  TL_TRY(tl_kind_require("import", &context->caps, request->kind, request->usage,
                         TL_COMPATIBLE_IMPORT));
  const uint64_t unknown = request->flags & ~(uint64_t)TL_IMPORT_READ_ONLY;
  if (unknown) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "unknown import flags 0x%" PRIx64, unknown);
  }
  if (request->size && !request->pointer) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "import: the pointer is NULL");
  }
  if (request->size > INT64_MAX || request->size > UINT64_MAX - (uintptr_t)request->pointer) {
    return TL_FAIL(TL_OUT_OF_RANGE, "import: %" PRIu64 " bytes at %p pass the end of memory",
                   request->size, request->pointer);
  }
  return tl_context_check(context);
}

static void finish(tl_task *task) {
  imported *import = TL_CONTAINER(task, imported, end.task);
  if (import->request.release) {
    const tl_checker *checker = import->pool_set->lanes->context->driver->checker;
    if (checker) {
      checker->observe(NULL);
    }
    import->request.release(import->request.release_data);
  }
  tl_pool_set_release(import->pool_set);
  tl_free(import);
}

static void clean_up(tl_task *task) {
  imported *import = TL_CONTAINER(task, imported, end.task);
  if (import->request.size) {
    detach(import);
  }
  tl_workers_post(import->pool_set->lanes->workers, TL_SERIES_CALLBACKS, task, finish);
}

static void post_clean_up(tl_task *task) {
  imported *import = TL_CONTAINER(task, imported, end.task);
  import->end.stalls = import->registered;
  tl_clean_up_post(import->pool_set->lanes->workers, &import->end, clean_up);
}

// Ends the import once `uses` have completed, on another thread.
static void release_block(tl_block *block, tl_fences *uses) {
  imported *import = TL_CONTAINER(block, imported, block);
  import->end.uses = *uses;
  *uses = (tl_fences){0};
  pthread_mutex_lock(&table.lock);
  block->buffer = NULL;
  pthread_mutex_unlock(&table.lock);
  tl_defer(&import->end.task, post_clean_up);
}

tl_status tl_import_create(tl_pool_set *pool_set, const tl_import *import, tl_buffer **out_buffer) {
  tl_context *context = pool_set->lanes->context;
  tl_import request;
  TL_TRY(TL_READ_STRUCT(tl_import, release_data, import, &request));
  TL_TRY(check_request(context, &request));
  tl_workers_throttle(pool_set->lanes->workers);
  tl_buffer *buffer = tl_buffer_new(pool_set->lanes, request.size);
  imported *made = buffer ? tl_calloc(1, sizeof *made) : NULL;
  if (!made) {
    tl_buffer_release_deferred(buffer);
    return TL_NO_HOST_MEMORY("an import");
  }
  atomic_init(&made->block.buffer, buffer);
  made->pool_set = pool_set;
  made->request = request;
  const tl_status status = request.size ? attach(made) : TL_OK;
  if (status != TL_OK) {
    tl_buffer_release_deferred(buffer);
    tl_free(made);
    return status;
  }
  tl_ref(&pool_set->refs);
  buffer->traits = tl_kind_traits(&context->caps, request.kind) |
                   (request.flags & TL_IMPORT_READ_ONLY ? TL_TRAIT_READ_ONLY : 0);
  buffer->block = &made->block;
  buffer->release_block = release_block;
  buffer->address = made->block.address;
  buffer->state = TL_BUFFER_BOUND;
  if (context->driver->checker && buffer->size) {
    context->driver->checker->note_alloc(NULL, buffer->address, buffer->size);
  }
  *out_buffer = buffer;
  return TL_OK;
}

void *tl_import_pointer(const tl_block *block) {
  return TL_CONTAINER(block, imported, block)->request.pointer;
}

typedef struct visitor {
  const tl_pool_set *pool_set;
  void (*visit)(const tl_block *block, void *context);
  void *context;
} visitor;

static const visitor *visiting;  // twalk() carries no argument. Guarded by the table's lock.

static void visit_node(const void *node, VISIT order, int depth) {
  (void)depth;
  const imported *import = *(const imported *const *)node;
  if ((order == postorder || order == leaf) && import->pool_set == visiting->pool_set) {
    visiting->visit(&import->block, visiting->context);
  }
}

void tl_imports_visit(const tl_pool_set *pool_set,
                      void (*visit)(const tl_block *block, void *context), void *context) {
  pthread_mutex_lock(&table.lock);
  visiting = &(visitor){pool_set, visit, context};
  twalk(table.tree, visit_node);
  visiting = NULL;
  pthread_mutex_unlock(&table.lock);
}
