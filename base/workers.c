#include "base/workers.h"

#include <pthread.h>
#include <signal.h>

#include "base/alloc.h"
#include "base/dlist.h"
#include "base/refcount.h"

typedef struct series {
  tl_workers *workers;
  tl_task_queue tasks;
  tl_task runner;
  bool running;  // The runner is queued or running, and holds a reference.
} series;

struct tl_workers {
  tl_refcount refs;      // The owner's, and one for each thread.
  pthread_mutex_t lock;  // Guards the rest.
  pthread_cond_t posted;
  tl_task_queue tasks;
  size_t spare;  // Threads with no task, less the tasks that are queued.
  bool stopping;
  series all_series[TL_SERIAL_COUNT];
  pthread_t *threads;  // Those that are still to be joined.
  size_t thread_count, thread_capacity;
};

static _Thread_local bool is_worker;

tl_status tl_workers_create(tl_workers **out_workers) {
  tl_workers *workers = tl_calloc(1, sizeof *workers);
  if (!workers) {
    return TL_NO_HOST_MEMORY("worker threads");
  }
  atomic_init(&workers->refs, 1);
  pthread_mutex_init(&workers->lock, NULL);
  pthread_cond_init(&workers->posted, NULL);
  *out_workers = workers;
  return TL_OK;
}

static void drop(tl_workers *workers) {
  if (tl_unref(&workers->refs)) {
    pthread_cond_destroy(&workers->posted);
    pthread_mutex_destroy(&workers->lock);
    tl_free(workers);
  }
}

static void *work(void *argument) {
  tl_workers *workers = argument;
  is_worker = true;
  pthread_mutex_lock(&workers->lock);
  while (workers->tasks.first || !workers->stopping) {
    tl_task *task = tl_task_pop(&workers->tasks);
    if (!task) {
      pthread_cond_wait(&workers->posted, &workers->lock);
      continue;
    }
    pthread_mutex_unlock(&workers->lock);
    task->run(task);
    tl_run_deferred();
    pthread_mutex_lock(&workers->lock);
    ++workers->spare;
  }
  --workers->spare;
  pthread_mutex_unlock(&workers->lock);
  drop(workers);
  return NULL;
}

static tl_status start_thread(tl_workers *workers) {
  if (!workers->stopping) {
    TL_TRY(TL_RESERVE(workers->threads, workers->thread_capacity, workers->thread_count + 1));
  }
  // The thread inherits a full mask, so the program's signal handlers never run on it.
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread;
  const int error = pthread_create(&thread, NULL, work, workers);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  if (error) {
    return TL_FAIL(TL_OUT_OF_MEMORY, "could not start a thread (error %d)", error);
  }
  tl_ref(&workers->refs);
  pthread_setname_np(thread, "tideline");
  if (workers->stopping) {
    pthread_detach(thread);
  } else {
    workers->threads[workers->thread_count++] = thread;
  }
  ++workers->spare;
  return TL_OK;
}

static tl_status post_locked(tl_workers *workers, tl_task *task, void (*run)(tl_task *task)) {
  TL_TRY(workers->spare ? TL_OK : start_thread(workers));
  --workers->spare;
  task->run = run;
  tl_task_push(&workers->tasks, task);
  pthread_cond_signal(&workers->posted);
  return TL_OK;
}

tl_status tl_workers_post(tl_workers *workers, tl_task *task, void (*run)(tl_task *task)) {
  pthread_mutex_lock(&workers->lock);
  const tl_status status = post_locked(workers, task, run);
  pthread_mutex_unlock(&workers->lock);
  return status;
}

typedef struct handover {
  tl_task task;
  tl_task_queue tasks;
} handover;

static void adopt(tl_task *task) {
  handover *given = TL_CONTAINER(task, handover, task);
  tl_defer_all(given->tasks);
  tl_free(given);
}

void tl_workers_take_over_deferred(tl_workers *workers) {
  const tl_task_queue tasks = tl_take_deferred();
  handover *given = tasks.first ? tl_malloc(sizeof *given) : NULL;
  if (given) {
    given->tasks = tasks;
    pthread_mutex_lock(&workers->lock);
    const bool posted = !workers->stopping && post_locked(workers, &given->task, adopt) == TL_OK;
    pthread_mutex_unlock(&workers->lock);
    if (posted) {
      return;
    }
    tl_free(given);
  }
  tl_defer_all(tasks);
  tl_run_deferred();
}

static void run_series(tl_task *runner) {
  series *own = TL_CONTAINER(runner, series, runner);
  tl_workers *workers = own->workers;
  for (;;) {
    pthread_mutex_lock(&workers->lock);
    tl_task *task = tl_task_pop(&own->tasks);
    own->running = task != NULL;
    pthread_mutex_unlock(&workers->lock);
    if (!task) {
      break;
    }
    task->run(task);
  }
  drop(workers);
}

void tl_workers_post_serial(tl_workers *workers, tl_serial serial, tl_task *task,
                            void (*run)(tl_task *task)) {
  series *own = &workers->all_series[serial];
  task->run = run;
  pthread_mutex_lock(&workers->lock);
  tl_task_push(&own->tasks, task);
  if (!own->running) {
    own->running = true;
    own->workers = workers;
    tl_ref(&workers->refs);
    if (workers->stopping || post_locked(workers, &own->runner, run_series) != TL_OK) {
      tl_defer(&own->runner, run_series);
    }
  }
  pthread_mutex_unlock(&workers->lock);
}

static void stop(tl_workers *workers, bool join) {
  pthread_mutex_lock(&workers->lock);
  pthread_t *threads = workers->threads;
  const size_t count = workers->thread_count;
  workers->threads = NULL;
  workers->thread_count = workers->thread_capacity = 0;
  workers->stopping = true;
  pthread_cond_broadcast(&workers->posted);
  pthread_mutex_unlock(&workers->lock);
  for (size_t i = 0; i < count; ++i) {
    if (join) {
      pthread_join(threads[i], NULL);
    } else {
      pthread_detach(threads[i]);
    }
  }
  tl_free(threads);
}

void tl_workers_stop(tl_workers *workers) { stop(workers, !is_worker); }

void tl_workers_release(tl_workers *workers) {
  if (workers) {
    stop(workers, false);
    drop(workers);
  }
}
