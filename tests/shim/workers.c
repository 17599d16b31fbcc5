#include "tests/shim/workers.h"

#include <stdlib.h>

#include "base/dlist.h"
#include "base/workers.h"

typedef struct posted {
  tl_task task;
  shim_workers *owner;
} posted;

struct shim_workers {
  tl_workers *workers;
  void (*run)(shim_workers *workers, void *data);
  void *data;
  tl_errand poll;
  posted tasks[];
};

static void run_task(tl_task *task) {
  shim_workers *owner = TL_CONTAINER(task, posted, task)->owner;
  owner->run(owner, owner->data);
}

shim_workers *shim_workers_start(size_t count, void (*run)(shim_workers *workers, void *data),
                                 void *data) {
  shim_workers *own = calloc(1, sizeof *own + count * sizeof(posted));
  if (!own || tl_workers_create(&own->workers) != TL_OK) {
    abort();
  }
  own->run = run;
  own->data = data;
  for (size_t i = 0; i < count; ++i) {
    own->tasks[i].owner = own;
    tl_workers_post(own->workers, TL_SERIES_ANY_ORDER, &own->tasks[i].task, run_task);
  }
  return own;
}

void shim_workers_note_progress(shim_workers *workers) {
  tl_workers_note_progress(workers->workers);
}

void shim_workers_stop(shim_workers *workers) { tl_workers_stop(workers->workers); }

static void run_poll(tl_errand *errand) {
  shim_workers *owner = TL_CONTAINER(errand, shim_workers, poll);
  owner->run(owner, owner->data);
}

void shim_workers_poll(shim_workers *workers) {
  (void)tl_workers_poll(workers->workers, &workers->poll, run_poll, true);
}

void shim_workers_destroy(shim_workers *workers) {
  tl_workers_stop(workers->workers);
  tl_workers_release(workers->workers);
  free(workers);
}
