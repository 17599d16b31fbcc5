// The library's threads. All devices share them; they start on demand, and end when they are idle.
// One of them at a time is the watcher, which polls the GPUs and never blocks.
#ifndef BASE_WORKERS_H_
#define BASE_WORKERS_H_

#include "base/task.h"

// One device's tasks.
typedef struct tl_workers tl_workers;

tl_status tl_workers_create(tl_workers **out_workers);

// Waits for the tasks that were posted, unless the caller is itself a worker, since two of those
// could wait for each other. The last device to stop also waits for the idle threads to end.
void tl_workers_stop(tl_workers *workers);
bool tl_workers_are_stopped(const tl_workers *workers);

// Does not wait.
void tl_workers_release(tl_workers *workers);

// Whether this thread is one of the library's; and whether it is polling for the watcher.
bool tl_is_worker(void);
bool tl_is_watcher(void);

// ---- Tasks that may block. Each is followed by the tasks that it deferred. ----

typedef struct tl_errand {
  tl_task task;
  void (*run)(struct tl_errand *errand);
  tl_workers *workers;
} tl_errand;

// Runs the errand on an idle thread or a new one. False if no thread can be started.
bool tl_workers_start(tl_workers *workers, tl_errand *errand, void (*run)(tl_errand *errand));

typedef enum tl_series {
  // These three run their tasks in order, and never two at once.
  TL_SERIES_CALLBACKS,  // The caller's own code.
  TL_SERIES_CLEAN_UPS,  // Giving back what released objects held.
  TL_SERIES_STALLS,     // The same, where the driver waits for all of the device's work.
  // These get a further thread whenever all of their threads are stuck.
  TL_SERIES_ANY_ORDER,
  TL_SERIES_STREAM_CALLS,  // Those that a full stream can block.
  TL_SERIES_RECORDS,       // The same, for events alone. None is long unless it is blocked.
  TL_SERIES_COUNT,
} tl_series;

// It cannot fail: after a stop, or if no thread can be started, this thread takes the series on as
// deferred work.
void tl_workers_post(tl_workers *workers, tl_series series, tl_task *task,
                     void (*run)(tl_task *task));

// The same, but false, with nothing posted, if this thread would have to run it.
bool tl_workers_try_post(tl_workers *workers, tl_series series, tl_task *task,
                         void (*run)(tl_task *task));

// Whether the series has no thread, and waits for a caller to take it on as deferred work.
bool tl_workers_series_is_deferred(const tl_workers *workers, tl_series series);

// A long task says that it still moves. Once a series has many threads, that keeps it from more.
void tl_workers_note_progress(tl_workers *workers);

// Keeps a caller from piling up clean-ups: waits briefly while many are queued and they move.
void tl_workers_throttle(tl_workers *workers);

// ---- The watcher ----

// Has the watcher run the errand once, after a nap unless `soon`. The errand may post itself again.
// Its deferred tasks go to other threads. False if it has to wait until a thread can be started.
bool tl_workers_poll(tl_workers *workers, tl_errand *errand, void (*run)(tl_errand *errand),
                     bool soon);

// A hold keeps one thread alive while a device is open, so that the watcher can start whatever
// happens. False, with the hold taken even so, if there is no thread yet; each hold tries anew.
bool tl_workers_hold(void);
void tl_workers_unhold(void);

#endif  // BASE_WORKERS_H_
