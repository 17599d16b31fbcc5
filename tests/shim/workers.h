// base/workers.h for C++.
#ifndef TESTS_SHIM_WORKERS_H_
#define TESTS_SHIM_WORKERS_H_

#include "tideline/types.h"

typedef struct shim_workers shim_workers;

// Posts `count` tasks that may run in any order, each of which calls `run`.
TL_API shim_workers *shim_workers_start(size_t count,
                                        void (*run)(shim_workers *workers, void *data), void *data);
TL_API void shim_workers_note_progress(shim_workers *workers);
TL_API void shim_workers_stop(shim_workers *workers);

// Has the watcher call `run` too.
TL_API void shim_workers_poll(shim_workers *workers);

// Waits for the tasks, unless one of them has stopped the workers.
TL_API void shim_workers_destroy(shim_workers *workers);

#endif  // TESTS_SHIM_WORKERS_H_
