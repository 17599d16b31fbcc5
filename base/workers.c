#include "base/workers.h"

#include <signal.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/dlist.h"
#include "base/math.h"

enum {
  IDLE_NS = 250000000,     // Until a thread with no work ends.
  STUCK_NS = 2000000,      // Until a series in any order gets a further thread.
  THROTTLE_NS = 50000000,  // Until clean-ups count as stuck, and hold nobody back.
  MOST_CLEAN_UPS = 16,
  MOST_DOUBLINGS = 8,
};

typedef struct series {
  tl_task_queue tasks;
  size_t length, runners;
  uint64_t taken, taken_when_stuck;  // Counts of tasks.
  uint64_t moved_at;                 // When a task was last taken, or a thread added.
  tl_errand runner, supervisor;
  bool runner_queued, deferred, supervised;
} series;

// The one lock guards these too.
struct tl_workers {
  size_t errands;  // Queued or running. They keep it alive.
  bool stopped, released;
  series all[TL_SERIES_COUNT];
};

static struct {
  pthread_mutex_t lock;  // Guards the rest. No other lock is taken under it.
  pthread_cond_t posted, progress, poll_posted;
  tl_task_queue errands, polls;
  size_t threads, open_devices, holds;
  ptrdiff_t spare;  // Threads with no errand, less the errands that are queued.
  size_t stoppers;  // Threads that wait in tl_workers_stop(), and will join `ended`.
  size_t watchers;  // Runs of the watcher's errand, from being queued until their thread is spare.
  bool kept_by_hold, watching, poll_soon;
  tl_errand watcher;
  bool has_ended;  // A thread that nobody has joined yet.
  pthread_t ended;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local bool is_worker, is_watcher;

bool tl_is_worker(void) { return is_worker; }
bool tl_is_watcher(void) { return is_watcher; }

// The child of a fork has none of the threads. A worker that forks is still inside an errand.
static void start_afresh(void) {
  if (!is_worker) {
    pool = (__typeof__(pool)){.lock = PTHREAD_MUTEX_INITIALIZER};
    tl_cond_init(&pool.posted);
    tl_cond_init(&pool.progress);
    tl_cond_init(&pool.poll_posted);
  }
}

__attribute__((constructor)) static void init_pool(void) {
  start_afresh();
  (void)pthread_atfork(NULL, NULL, start_afresh);
}

static void lock(void) { pthread_mutex_lock(&pool.lock); }
static void unlock(void) { pthread_mutex_unlock(&pool.lock); }

// ---- Threads. Static functions are called with the lock held, unless they are tasks. ----

static void end_errand(tl_workers *workers) {
  if (workers && --workers->errands == 0) {
    if (workers->stopped) {
      pthread_cond_broadcast(&pool.progress);
    }
    if (workers->released) {
      tl_free(workers);
    }
  }
}

static void run_errand(void) {
  tl_errand *errand = TL_CONTAINER(tl_task_pop(&pool.errands), tl_errand, task);
  tl_workers *workers = errand->workers;
  void (*run)(tl_errand *) = errand->run;
  const bool watches = errand == &pool.watcher;
  unlock();
  run(errand);
  tl_run_deferred();
  lock();
  ++pool.spare;
  pool.watchers -= watches;
  end_errand(workers);
}

// False when this thread should end.
static bool await_errand(void) {
  const uint64_t deadline = tl_deadline(IDLE_NS);
  for (bool in_time = true; !pool.errands.first && pool.open_devices;) {
    if (in_time) {
      in_time = tl_cond_wait_until(&pool.posted, &pool.lock, deadline);
    } else if (pool.holds && pool.threads == 1) {
      pool.kept_by_hold = true;
      pthread_cond_wait(&pool.posted, &pool.lock);
      pool.kept_by_hold = false;
    } else {
      break;
    }
  }
  return pool.errands.first != NULL;
}

// That thread has left the lock for good, so this is brief.
static void join_ended(void) {
  if (pool.has_ended) {
    pthread_join(pool.ended, NULL);
  }
  pool.has_ended = false;
}

static void *work(void *unused) {
  is_worker = true;
  lock();
  while (await_errand()) {
    run_errand();
  }
  join_ended();
  if (pool.open_devices || pool.stoppers) {
    pool.has_ended = true;
    pool.ended = pthread_self();
  } else {
    pthread_detach(pthread_self());
  }
  --pool.spare;
  --pool.threads;
  pthread_cond_broadcast(&pool.progress);
  unlock();
  return unused;
}

static bool start_thread(void) {
  // The thread inherits a full mask, so the program's signal handlers never run on it.
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread;
  const bool started = pthread_create(&thread, NULL, work, NULL) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  if (started) {
    pthread_setname_np(thread, "tideline");
    ++pool.spare;
    ++pool.threads;
  }
  return started;
}

static bool find_thread(void) {
  while (pool.spare <= 0 && start_thread()) {
  }
  return pool.spare > 0;
}

static void enqueue(tl_task_queue *queue, tl_workers *workers, tl_errand *errand,
                    void (*run)(tl_errand *errand)) {
  errand->run = run;
  errand->workers = workers;
  tl_task_push(queue, &errand->task);
  if (workers) {
    ++workers->errands;
  }
  if (queue == &pool.errands) {
    --pool.spare;
    pthread_cond_signal(&pool.posted);
  }
}

bool tl_workers_start(tl_workers *workers, tl_errand *errand, void (*run)(tl_errand *errand)) {
  lock();
  const bool found = find_thread();
  if (found) {
    enqueue(&pool.errands, workers, errand, run);
  }
  unlock();
  return found;
}

bool tl_workers_hold(void) {
  lock();
  ++pool.holds;
  if (pool.open_devices && (!pool.threads || pool.spare < 0)) {
    (void)start_thread();
  }
  const bool held = pool.threads || !pool.open_devices;
  unlock();
  return held;
}

void tl_workers_unhold(void) {
  lock();
  if (--pool.holds == 0 && pool.kept_by_hold) {
    pthread_cond_broadcast(&pool.posted);
  }
  unlock();
}

// ---- Series ----

static bool poll_locked(tl_workers *workers, tl_errand *errand, void (*run)(tl_errand *errand),
                        bool soon);

static tl_workers *owner_of(const series *own) { return own->runner.workers; }

// On a thread of the library, each task is followed by those that it deferred.
static void drain(series *own, bool runs_deferred) {
  for (tl_task *task = NULL; (task = tl_task_pop(&own->tasks));) {
    ++own->taken;
    own->moved_at = own->supervised ? tl_now_ns() : 0;
    if (own->length-- > MOST_CLEAN_UPS) {
      pthread_cond_broadcast(&pool.progress);
    }
    unlock();
    task->run(task);
    if (runs_deferred) {
      tl_run_deferred();
    }
    lock();
  }
  --own->runners;
}

static void run_series(tl_errand *errand) {
  series *own = TL_CONTAINER(errand, series, runner);
  lock();
  own->runner_queued = false;
  drain(own, true);
  unlock();
}

static void run_series_here(tl_task *task) {
  series *own = TL_CONTAINER(task, series, runner.task);
  lock();
  own->runner_queued = own->deferred = false;
  drain(own, false);
  end_errand(owner_of(own));
  unlock();
}

static void add_runner(series *own) {
  ++own->runners;
  own->runner_queued = true;
  enqueue(&pool.errands, owner_of(own), &own->runner, run_series);
}

static void supervise(tl_errand *errand) {
  series *own = TL_CONTAINER(errand, series, supervisor);
  lock();
  const uint64_t now = tl_now_ns();
  // A long copy looks stuck too, so each further thread takes twice the patience.
  const uint64_t patience = own == &owner_of(own)->all[TL_SERIES_RECORDS]
                                ? STUCK_NS
                                : (uint64_t)STUCK_NS << tl_min(own->runners, MOST_DOUBLINGS) >> 1;
  if (own->length && !own->runner_queued && now - own->moved_at > patience && find_thread()) {
    add_runner(own);
    own->moved_at = now;
  }
  own->supervised = own->length != 0;
  if (own->supervised) {
    (void)poll_locked(owner_of(own), errand, supervise, false);
  }
  unlock();
}

static void post_locked(tl_workers *workers, tl_series which, tl_task *task, bool wants_thread) {
  series *own = &workers->all[which];
  tl_task_push(&own->tasks, task);
  ++own->length;
  if (own->runners == 0 && wants_thread && find_thread()) {
    add_runner(own);
  } else if (own->runners == 0) {
    ++own->runners;
    ++workers->errands;
    own->runner_queued = own->deferred = true;
    tl_defer(&own->runner.task, run_series_here);
  } else if (which >= TL_SERIES_ANY_ORDER && !own->supervised) {
    own->supervised = true;
    own->moved_at = tl_now_ns();
    (void)poll_locked(workers, &own->supervisor, supervise, false);
  }
}

void tl_workers_post(tl_workers *workers, tl_series series, tl_task *task,
                     void (*run)(tl_task *task)) {
  task->run = run;
  lock();
  post_locked(workers, series, task, !workers->stopped || is_watcher);
  unlock();
}

bool tl_workers_try_post(tl_workers *workers, tl_series series, tl_task *task,
                         void (*run)(tl_task *task)) {
  task->run = run;
  lock();
  const bool posted = workers->all[series].runners || find_thread();
  if (posted) {
    post_locked(workers, series, task, true);
  }
  unlock();
  return posted;
}

bool tl_workers_series_is_deferred(const tl_workers *workers, tl_series series) {
  lock();
  const bool deferred = workers->all[series].deferred;
  unlock();
  return deferred;
}

void tl_workers_note_progress(tl_workers *workers) {
  series *own = &workers->all[TL_SERIES_ANY_ORDER];
  lock();
  if (own->runners >= MOST_DOUBLINGS) {
    own->moved_at = tl_now_ns();
  }
  unlock();
}

static void throttle(series *own) {
  while (own->length > MOST_CLEAN_UPS && own->taken != own->taken_when_stuck && !is_worker) {
    const uint64_t taken = own->taken;
    if (!tl_cond_wait_until(&pool.progress, &pool.lock, tl_deadline(THROTTLE_NS))) {
      own->taken_when_stuck = taken;
    }
  }
}

void tl_workers_throttle(tl_workers *workers) {
  lock();
  throttle(&workers->all[TL_SERIES_CLEAN_UPS]);
  throttle(&workers->all[TL_SERIES_STALLS]);
  unlock();
}

// ---- The watcher ----

// A task that a poll defers may block, as issuing parked work can. The watcher runs it only if no
// other thread can be had.
static void run_poll(tl_errand *errand) {
  tl_workers *workers = errand->workers;
  unlock();
  is_watcher = true;
  errand->run(errand);
  is_watcher = false;
  tl_task_queue deferred = tl_take_deferred();
  lock();
  if (deferred.first) {
    for (tl_task *task = NULL; (task = tl_task_pop(&deferred));) {
      if (task->run == run_series_here) {
        tl_defer(task, run_series_here);
      } else {
        post_locked(workers, TL_SERIES_ANY_ORDER, task, true);
      }
    }
    unlock();
    tl_run_deferred();
    lock();
  }
  end_errand(workers);
}

static void watch(tl_errand *unused) {
  (void)unused;
  lock();
  for (uint64_t last_progress = tl_now_ns(); pool.polls.first;) {
    const uint64_t now = tl_now_ns();
    if (!pool.poll_soon) {
      (void)tl_cond_wait_until(&pool.poll_posted, &pool.lock,
                               now + tl_nap_length(now - last_progress));
    }
    last_progress = pool.poll_soon ? tl_now_ns() : last_progress;
    pool.poll_soon = false;
    tl_task_queue round = pool.polls;
    pool.polls = (tl_task_queue){0};
    for (tl_task *task = NULL; (task = tl_task_pop(&round));) {
      run_poll(TL_CONTAINER(task, tl_errand, task));
    }
  }
  pool.watching = false;
  unlock();
}

static bool poll_locked(tl_workers *workers, tl_errand *errand, void (*run)(tl_errand *errand),
                        bool soon) {
  enqueue(&pool.polls, workers, errand, run);
  if (soon && !pool.poll_soon) {
    pool.poll_soon = true;
    pthread_cond_signal(&pool.poll_posted);
  }
  if (!pool.watching) {
    pool.watching = true;
    ++pool.watchers;
    enqueue(&pool.errands, NULL, &pool.watcher, watch);
  }
  return pool.spare >= 0 || start_thread();
}

bool tl_workers_poll(tl_workers *workers, tl_errand *errand, void (*run)(tl_errand *errand),
                     bool soon) {
  lock();
  const bool watched = poll_locked(workers, errand, run, soon);
  unlock();
  return watched;
}

// ---- Devices ----

tl_status tl_workers_create(tl_workers **out_workers) {
  tl_workers *workers = tl_calloc(1, sizeof *workers);
  if (!workers) {
    return TL_NO_HOST_MEMORY("worker threads");
  }
  for (series *own = workers->all; own < workers->all + TL_SERIES_COUNT; ++own) {
    own->runner.workers = workers;
    own->taken_when_stuck = UINT64_MAX;
  }
  lock();
  ++pool.open_devices;
  unlock();
  *out_workers = workers;
  return TL_OK;
}

// True the first time.
static bool mark_stopped(tl_workers *workers) {
  const bool was_open = !workers->stopped;
  workers->stopped = true;
  if (was_open && --pool.open_devices == 0) {
    pthread_cond_broadcast(&pool.posted);
  }
  return was_open;
}

static bool has_threads_to_end(void) {
  return !pool.open_devices && (pool.spare > 0 || (pool.watchers && !pool.polls.first));
}

void tl_workers_stop(tl_workers *workers) {
  lock();
  if (mark_stopped(workers) && !is_worker) {
    ++pool.stoppers;
    while (workers->errands || has_threads_to_end()) {
      if (pool.threads == 0 && pool.errands.first && !start_thread()) {
        run_errand();
      } else {
        (void)tl_cond_wait_until(&pool.progress, &pool.lock, tl_deadline(STUCK_NS));
      }
    }
    --pool.stoppers;
    join_ended();
  }
  unlock();
}

bool tl_workers_are_stopped(const tl_workers *workers) {
  lock();
  const bool stopped = workers->stopped;
  unlock();
  return stopped;
}

void tl_workers_release(tl_workers *workers) {
  if (workers) {
    lock();
    (void)mark_stopped(workers);
    workers->released = true;
    if (workers->errands == 0) {
      tl_free(workers);
    }
    unlock();
  }
}
