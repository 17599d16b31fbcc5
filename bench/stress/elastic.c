#include "bench/stress/elastic.h"

#include <inttypes.h>

#include "bench/common/random.h"

enum { SLOTS = 3, STEPS = 12, MOST_PAGES = 3, SLEEP_ONE_IN = 100, LONGEST_DELAY_NS = 300000 };

// Every size is whole pages, so that a page which moves too early has its tag overwritten.
typedef struct slot {
  tl_buffer *buffer;
  uint64_t size;
  bool growable;
  uint32_t tag;
  tl_point last;  // The latest work on it.
} slot;

typedef struct episode {
  stress_rig *rig;
  tl_pool *pool;
  uint64_t random;
  tl_queue *queues[2];
  tl_point signals[2];
  slot slots[SLOTS];
  tl_buffer *witness;
  uint32_t expected[STEPS];
  size_t reads;
  bool met_sleep;
} episode;

static uint64_t below(episode *self, uint64_t limit) { return bench_random(&self->random) % limit; }

// Other threads share the budget, and may have put the pool to sleep.
static bool went_through(episode *self, tl_status status, const char *call) {
  stress_count(&self->rig->counts.refusals, status == TL_OUT_OF_MEMORY);
  self->met_sleep |= status == TL_INVALID_STATE;
  if (status != TL_OUT_OF_MEMORY && status != TL_INVALID_STATE) {
    stress_require(self->rig, status, call);
  }
  return status == TL_OK;
}

#define WENT_THROUGH(self, call) went_through(self, (call), #call)

static tl_list *new_list(const episode *self) {
  tl_list *list = NULL;
  STRESS_TRY(self->rig, tl_list_create(self->rig->device.handle, &list));
  return list;
}

static bool submit(episode *self, size_t queue, tl_list *list, slot *used) {
  const tl_point signal = {self->signals[queue].semaphore, self->signals[queue].value + 1};
  const tl_submission submission = {
      sizeof(submission), "episode", &used->last, used->last.semaphore != NULL, list, &signal, 1};
  const bool accepted = WENT_THROUGH(self, tl_queue_submit(self->queues[queue], &submission));
  if (accepted) used->last = self->signals[queue] = signal;
  tl_list_release(list);
  return accepted;
}

static void write_tags(episode *self, size_t queue, slot *target) {
  target->tag = (uint32_t)bench_random(&self->random);
  tl_list *list = new_list(self);
  for (uint64_t end = STRESS_PAGE_BYTES; end <= target->size; end += STRESS_PAGE_BYTES) {
    STRESS_TRY(self->rig, tl_list_fill(list, target->buffer, end - 4, 4, &target->tag, 4));
  }
  submit(self, queue, list, target);
}

static void read_tag(episode *self, slot *source) {
  tl_list *list = new_list(self);
  STRESS_TRY(self->rig, tl_list_delay(list, below(self, LONGEST_DELAY_NS)));
  STRESS_TRY(self->rig, tl_list_copy(list, self->witness, 4 * self->reads, source->buffer,
                                     source->size - 4, 4));
  if (submit(self, below(self, 2), list, source)) self->expected[self->reads++] = source->tag;
}

static void step(episode *self) {
  slot *chosen = &self->slots[below(self, SLOTS)];
  if (chosen->size) read_tag(self, chosen);
  if (!chosen->growable || below(self, 4) == 0) {
    tl_buffer_release(chosen->buffer);
    *chosen = (slot){.growable = below(self, 2)};
  }
  const size_t queue = below(self, 2);
  tl_queue *on = self->queues[queue];
  const uint64_t size = below(self, MOST_PAGES + 1) * STRESS_PAGE_BYTES;
  const uint64_t most = (uint64_t)MOST_PAGES * STRESS_PAGE_BYTES;
  const bool done =
      chosen->growable
          ? (chosen->buffer ||
             WENT_THROUGH(self, tl_queue_reserve(on, self->pool, most, &chosen->buffer))) &&
                WENT_THROUGH(self, tl_queue_resize(on, chosen->buffer, size))
          : WENT_THROUGH(self, tl_queue_alloc(on, self->pool, size, &chosen->buffer));
  if (done) {
    stress_count(&self->rig->counts.resizes, chosen->growable);
    chosen->size = size;
    write_tags(self, queue, chosen);
  }
  if (below(self, SLEEP_ONE_IN) == 0 &&
      WENT_THROUGH(self, tl_pool_sleep(self->pool, TL_SLEEP_KEEP))) {
    stress_count(&self->rig->counts.sleeps, 1);
    STRESS_TRY(self->rig, tl_pool_wake(self->pool));
  }
}

// Work that met a sleeping pool has failed, and then there is nothing to compare.
static void compare(episode *self) {
  stress_rig *rig = self->rig;
  bool whole = true;
  for (size_t i = 0; i < 2; ++i) {
    whole &= WENT_THROUGH(self, tl_queue_finish(self->queues[i], TL_FOREVER));
  }
  if (!whole) return;
  uint32_t actual[STEPS];
  tl_list *list = new_list(self);
  STRESS_TRY(rig, tl_list_download(list, actual, self->witness, 0, 4 * self->reads));
  if (!submit(self, 0, list, &(slot){0})) stress_fail(rig, "episode: %s", tl_last_error());
  STRESS_TRY(rig, tl_queue_finish(self->queues[0], TL_FOREVER));
  for (size_t i = 0; i < self->reads; ++i) {
    if (actual[i] == self->expected[i]) continue;
    stress_fail(rig, "an elastic buffer's tag is %08" PRIx32 ", and should be %08" PRIx32,
                actual[i], self->expected[i]);
  }
  stress_count(&rig->counts.bytes_compared, 4 * self->reads);
}

void stress_elastic_episode(stress_rig *rig, tl_pool *pool, uint64_t seed) {
  episode self = {rig, pool, seed, .reads = 0};
  for (size_t i = 0; i < 2; ++i) {
    STRESS_TRY(rig, tl_queue_create(rig->device.handle, NULL, &self.queues[i]));
    STRESS_TRY(rig, tl_semaphore_create(rig->device.handle, NULL, &self.signals[i].semaphore));
  }
  STRESS_TRY(rig, tl_queue_alloc(self.queues[0], NULL, sizeof(self.expected), &self.witness));
  for (size_t i = 0; i < STEPS && !self.met_sleep; ++i) step(&self);
  for (size_t i = 0; i < SLOTS; ++i) tl_buffer_release(self.slots[i].buffer);
  compare(&self);
  tl_buffer_release(self.witness);
  for (size_t i = 0; i < 2; ++i) {
    tl_semaphore_release(self.signals[i].semaphore);
    tl_queue_release(self.queues[i]);
  }
}
