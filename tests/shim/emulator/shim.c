#include "tests/shim/emulator/shim.h"

#include <signal.h>
#include <string.h>

#include "base/spinlock.h"
#include "driver/emulator/emulator.h"

shim_entry shim_emulator_entry(const char *symbol) {
#define MATCH(field, name, version)                 \
  if (strcmp(symbol, #name) == 0) {                 \
    return (shim_entry)tl_emulator_driver()->field; \
  }
  TL_DRIVER_REQUIRED(MATCH)
  TL_DRIVER_OPTIONAL(MATCH)
  return NULL;
}

static void touch(const tl_twin_launch *launch) {
  const shim_touch *job = launch->parameters[0];
  char *bytes = launch->touch(launch, job->address, job->width, job->rows, job->pitch, job->write);
  for (uint64_t row = 0; bytes && job->write && row < job->rows; row++) {
    memset(bytes + row * job->pitch, job->value, job->width);
  }
}

static void refuse(const tl_twin_launch *launch) { launch->fault(launch, launch->data); }

static void do_nothing(const tl_twin_launch *launch) { (void)launch; }

static void check_signals(const tl_twin_launch *launch) {
  sigset_t mask;
  pthread_sigmask(SIG_SETMASK, NULL, &mask);
  char *answer = launch->touch(launch, *(const uint64_t *)launch->parameters[0], 1, 1, 0, true);
  if (answer) {
    *answer = sigismember(&mask, SIGINT) && sigismember(&mask, SIGUSR1);
  }
}

CUresult shim_emulator_attach(CUfunction function, shim_twin twin) {
  static const size_t sizes[] = {sizeof(shim_touch), 8192, sizeof(uint64_t)};
  static const tl_twin twins[] = {
      [SHIM_TOUCH] = {touch, NULL, 1, &sizes[0]},
      [SHIM_REFUSE] = {refuse, "a misaligned load", 0, NULL},
      [SHIM_TAKE_8K] = {do_nothing, NULL, 1, &sizes[1]},
      [SHIM_SIGNALS] = {check_signals, NULL, 1, &sizes[2]},
  };
  return tl_emulator_driver()->attach_twin(function, &twins[twin]);
}

void shim_emulator_host_access(const void *memory, size_t size, bool write) {
  tl_emulator_driver()->note_host_access(memory, size, write);
}

void shim_shared_lock(bool locked) {
  static tl_spinlock lock;
  (locked ? tl_spin_lock : tl_spin_unlock)(&lock);
}
