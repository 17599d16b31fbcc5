// Copies the state of every device for the dump.
//
// It takes no reference, since dropping a last one could block in the driver. Queues and semaphores
// are found among their context's loss listeners, whose lock keeps them from being destroyed and is
// never held across a driver call. The locks that can be are taken with a time limit.
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "scheduler/debug/dump.h"

enum { LOCK_WAIT_NS = 100000000, HURRIED_LOCK_WAIT_NS = 1000000 };

typedef struct copier {
  tl_dump *dump;
  uint64_t hurry_after;  // So that a thousand stuck queues do not take minutes.
} copier;

static uint64_t patience(const copier *copy) {
  return tl_deadline(tl_now_ns() < copy->hurry_after ? LOCK_WAIT_NS : HURRIED_LOCK_WAIT_NS);
}

static bool lock_in_time(const copier *copy, tl_spinlock *lock) {
  const uint64_t deadline = patience(copy);
  for (unsigned attempt = 0; !tl_spin_try_lock(lock); ++attempt) {
    if (tl_now_ns() > deadline) {
      return false;
    }
    tl_back_off(attempt);
  }
  return true;
}

static tl_status add_wait(tl_dump *dump, const tl_dump_wait *wait) {
  TL_TRY(TL_RESERVE(dump->waits, dump->wait_capacity, dump->wait_count + 1));
  dump->waits[dump->wait_count++] = *wait;
  return TL_OK;
}

static tl_status add_signal(tl_dump *dump, const void *timeline, uint64_t value) {
  TL_TRY(TL_RESERVE(dump->signals, dump->signal_capacity, dump->signal_count + 1));
  dump->signals[dump->signal_count++] =
      (tl_dump_point){(uintptr_t)timeline, value, dump->job_count};
  return TL_OK;
}

static tl_status copy_wait(tl_dump *dump, const tl_semaphore *semaphore, const tl_waiter *waiter,
                           size_t job) {
  tl_dump_wait wait = {.point = {(uintptr_t)semaphore, waiter->node.key, job},
                       .host = job == TL_DUMP_NOBODY ? waiter->who : NULL,
                       .reached = semaphore->value};
  memcpy(wait.label, semaphore->label, sizeof wait.label);
  return wait.reached >= wait.point.value || semaphore->error ? TL_OK : add_wait(dump, &wait);
}

// Many jobs may share a list. The first has all of its waits for buffers, and the others only a
// few.
enum { SETS_REMEMBERED = 64, WAITS_REPEATED = 8 };

typedef struct copied_set {
  const tl_use_set *uses;
  size_t first_wait, wait_count;
} copied_set;

static tl_status copy_buffers(tl_dump *dump, tl_use_set *uses, bool allocates, copied_set *copied) {
  copied_set *known = &copied[(uintptr_t)uses / sizeof *uses % SETS_REMEMBERED];
  if (known->uses == uses) {
    for (size_t i = 0; i < tl_min(known->wait_count, WAITS_REPEATED); ++i) {
      tl_dump_wait wait = dump->waits[known->first_wait + i];
      wait.point.job = dump->job_count;
      TL_TRY(add_wait(dump, &wait));
    }
    return TL_OK;
  }
  const size_t first_wait = dump->wait_count;
  const bool any = allocates || tl_use_set_has_unbound(uses);
  for (uint32_t i = 0; any && i < uses->count; ++i) {
    const tl_use *use = tl_use_at(uses, i);
    if (use->allocates) {
      TL_TRY(use->frees ? TL_OK : add_signal(dump, use->buffer, 1));
    } else if (use->buffer->state == TL_BUFFER_UNBOUND) {
      TL_TRY(add_wait(dump, &(tl_dump_wait){.point = {(uintptr_t)use->buffer, 1, dump->job_count},
                                            .for_buffer = true,
                                            .buffer = tl_buffer_describe(use->buffer)}));
    }
  }
  *known = any ? (copied_set){uses, first_wait, dump->wait_count - first_wait} : *known;
  return TL_OK;
}

// Of an issued job it reads only what no longer changes, so `issued_lock` is enough.
static tl_status copy_job(tl_dump *dump, const tl_job *job, bool issued, bool held_back,
                          copied_set *copied) {
  tl_dump_job entry = {.queue = dump->queue_count - 1,
                       .sequence = job->sequence,
                       .state = issued ? TL_JOB_ISSUED : job->state,
                       .failing = job->error != NULL,
                       .held_back = held_back,
                       .first_wait = dump->wait_count,
                       .first_signal = dump->signal_count};
  memcpy(entry.label, job->label, sizeof entry.label);
  for (size_t i = 0; i < job->wait_count && !entry.failing; ++i) {
    TL_TRY(copy_wait(dump, job->waits[i].semaphore, &job->waits[i].waiter, dump->job_count));
  }
  for (size_t i = 0; i < job->signal_count; ++i) {
    TL_TRY(add_signal(dump, job->signals[i].semaphore, job->signals[i].promise.value));
  }
  if (!issued && job->run.program) {
    tl_program *program = job->run.program;
    TL_TRY(copy_buffers(dump, &program->uses, program->allocs > program->temporaries, copied));
    TL_TRY(job->run.bindings ? copy_buffers(dump, &job->run.bindings->uses, false, copied) : TL_OK);
  }
  entry.wait_count = dump->wait_count - entry.first_wait;
  entry.signal_count = dump->signal_count - entry.first_signal;
  TL_TRY(TL_RESERVE(dump->jobs, dump->job_capacity, dump->job_count + 1));
  dump->jobs[dump->job_count++] = entry;
  return TL_OK;
}

static tl_status copy_jobs(tl_dump *dump, tl_queue *queue, bool issued, size_t *count) {
  tl_dlist *jobs = issued ? &queue->issued : &queue->pending;
  copied_set copied[SETS_REMEMBERED] = {0};
  TL_DLIST_EACH(link, jobs) {
    const bool held_back = !issued && queue->in_order && *count > 0;
    TL_TRY(copy_job(dump, TL_CONTAINER(link, tl_job, link), issued, held_back, copied));
    ++*count;
  }
  return TL_OK;
}

static tl_status copy_queue(const copier *copy, tl_loss_listener *listener) {
  tl_queue *queue = tl_queue_of_listener(listener);
  if (!queue) {
    return TL_OK;
  }
  tl_dump *dump = copy->dump;
  TL_TRY(TL_RESERVE(dump->queues, dump->queue_capacity, dump->queue_count + 1));
  tl_dump_queue *entry = &dump->queues[dump->queue_count++];
  *entry = (tl_dump_queue){.ordinal = queue->device->info.ordinal,
                           .in_order = queue->in_order,
                           .locked = !tl_mutex_lock_until(&queue->lock, patience(copy)),
                           .lost = queue->device->context->lost != NULL,
                           .first_job = dump->job_count};
  memcpy(entry->label, queue->label, sizeof entry->label);
  // Failing an issued job takes a semaphore's lock under this one.
  tl_status status = TL_OK;
  const bool has_issued_lock = lock_in_time(copy, &queue->issued_lock);
  if (has_issued_lock) {
    status = copy_jobs(dump, queue, true, &entry->issued_count);
    tl_spin_unlock(&queue->issued_lock);
  }
  if (!entry->locked) {
    entry->error = tl_error_retain(queue->error);
    status = status == TL_OK ? copy_jobs(dump, queue, false, &entry->pending_count) : status;
    pthread_mutex_unlock(&queue->lock);
  }
  entry->locked |= !has_issued_lock;
  return status;
}

static tl_status copy_host_waits(const copier *copy, tl_loss_listener *listener) {
  tl_semaphore *semaphore = tl_semaphore_of_listener(listener);
  if (!semaphore) {
    return TL_OK;
  }
  if (!lock_in_time(copy, &semaphore->lock)) {
    ++copy->dump->locked_semaphores;
    return TL_OK;
  }
  tl_status status = TL_OK;
  for (const tl_heap_node *node = semaphore->watching.least; node && status == TL_OK;
       node = tl_min_heap_next(&semaphore->watching, node)) {
    const tl_waiter *waiter = TL_CONTAINER(node, tl_waiter, node);
    status = waiter->who ? copy_wait(copy->dump, semaphore, waiter, TL_DUMP_NOBODY) : TL_OK;
  }
  tl_spin_unlock(&semaphore->lock);
  return status;
}

static tl_status copy_value(const copier *copy, tl_loss_listener *listener) {
  const tl_semaphore *semaphore = tl_semaphore_of_listener(listener);
  tl_dump *dump = copy->dump;
  if (semaphore) {
    TL_TRY(TL_RESERVE(dump->values, dump->value_capacity, dump->value_count + 1));
    dump->values[dump->value_count++] = (tl_dump_point){
        (uintptr_t)semaphore, semaphore->error ? UINT64_MAX : semaphore->value, TL_DUMP_NOBODY};
  }
  return TL_OK;
}

static tl_status visit_all(const copier *copy,
                           tl_status (*visit)(const copier *copy, tl_loss_listener *listener)) {
  tl_status status = TL_OK;
  TL_DLIST_EACH(device, &tl_open_devices.all) {
    tl_context *context = TL_CONTAINER(device, tl_device, link)->context;
    pthread_mutex_lock(&context->lock);
    TL_DLIST_EACH(link, &context->listeners) {
      status = status == TL_OK ? visit(copy, TL_CONTAINER(link, tl_loss_listener, link)) : status;
    }
    pthread_mutex_unlock(&context->lock);
  }
  return status;
}

// The values come last, so that a signaller which finishes meanwhile is not taken for missing.
tl_status tl_dump_copy(tl_dump *dump) {
  pthread_mutex_lock(&tl_open_devices.lock);
  const copier copy = {dump, tl_deadline(10 * (uint64_t)LOCK_WAIT_NS)};
  tl_status status = visit_all(&copy, copy_host_waits);
  dump->host_wait_count = dump->wait_count;
  status = status == TL_OK ? visit_all(&copy, copy_queue) : status;
  status = status == TL_OK ? visit_all(&copy, copy_value) : status;
  pthread_mutex_unlock(&tl_open_devices.lock);
  return status;
}

void tl_dump_clear(tl_dump *dump) {
  for (size_t i = 0; i < dump->queue_count; ++i) {
    tl_error_release(dump->queues[i].error);
  }
  tl_free(dump->queues);
  tl_free(dump->jobs);
  tl_free(dump->waits);
  tl_free(dump->signals);
  tl_free(dump->values);
  *dump = (tl_dump){0};
}
