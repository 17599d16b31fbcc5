#include "bench/stress/churn.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench/common/random.h"
#include "tideline/emulator.h"

extern const unsigned char stress_mix_image[];
extern const unsigned long stress_mix_image_size;

enum { LARGEST_SHIFT = 22, OWN_DEVICE_ONE_IN = 200, MOST_CALLS = 150, SIDE = 8 };

typedef enum ending { RUNS, CANCELLED, ABORTED, OVERDRAWN, ENDINGS } ending;

typedef struct request {
  stress_rig *rig;
  uint64_t random;
  ending end;
  bool armed;
  uint64_t size;
  const uint8_t *sent;
  uint8_t *received;
  tl_device *own_device, *device;
  tl_queue *queue;
  tl_pool *pool;
  bool elastic;
  tl_semaphore *gate, *done;
  tl_list *list;
  tl_executable *executable;
  tl_buffer *buffer, *view, *imported, *temporary;
} request;

static uint64_t below(request *self, uint64_t limit) { return bench_random(&self->random) % limit; }

static bool went_through(const request *self, tl_status status, const char *call) {
  static const tl_status kExpected[ENDINGS] = {TL_OK, TL_CANCELLED, TL_ABORTED, TL_OUT_OF_MEMORY};
  if (status != kExpected[self->end] && !(self->armed && tl_emulator_fault_fired())) {
    stress_require(self->rig, status, call);
  }
  return status == TL_OK;
}

#define ATTEMPT(call) went_through(self, (call), #call)

static bool make_objects(request *self) {
  const tl_device_info *info = &self->rig->device.info;
  const tl_device_options opened = {sizeof opened, info->driver, info->ordinal,
                                    .flags = info->flags};
  if (below(self, OWN_DEVICE_ONE_IN) == 0 && !ATTEMPT(tl_device_open(&opened, &self->own_device))) {
    return false;
  }
  tl_device *device = self->device = self->own_device ? self->own_device : self->rig->device.handle;
  tl_queue_options queue = {sizeof queue, .flags = (uint32_t)below(self, 2)};
  queue.priority = (int32_t)below(self, 4);
  const uint64_t kind = below(self, 5);
  const uint32_t elastic = TL_POOL_ELASTIC | (below(self, 2) ? TL_POOL_SOFT_LIMIT : 0);
  self->elastic = kind == 3 && info->page_bytes;
  const tl_pool_options pool = {sizeof pool,
                                .kind = kind < 3 ? (tl_memory_kind)kind : TL_MEMORY_DEVICE,
                                .flags = self->elastic ? elastic : 0};
  return ATTEMPT(tl_queue_create(device, &queue, &self->queue)) &&
         (kind == 4 || ATTEMPT(tl_pool_create(device, &pool, &self->pool))) &&
         ATTEMPT(tl_semaphore_create(device, NULL, &self->gate)) &&
         ATTEMPT(tl_semaphore_create(device, NULL, &self->done)) &&
         ATTEMPT(tl_list_create(device, &self->list)) &&
         (below(self, 16) || ATTEMPT(tl_executable_load(device, stress_mix_image,
                                                        stress_mix_image_size, &self->executable)));
}

static bool import(request *self) {
  void *memory = bench_alloc(SIDE * SIDE, sizeof(float));
  const tl_import range = {sizeof range,
                           TL_MEMORY_IMPORTED_HOST,
                           .pointer = memory,
                           .size = sizeof(float) * SIDE * SIDE,
                           free,
                           memory};
  if (ATTEMPT(tl_buffer_import(self->device, &range, &self->imported))) return true;
  free(memory);
  return false;
}

// In an elastic pool it is growable, and may have slept.
static bool make_buffer(request *self, uint64_t size) {
  if (!self->elastic) return ATTEMPT(tl_queue_alloc(self->queue, self->pool, size, &self->buffer));
  return ATTEMPT(tl_queue_reserve(self->queue, self->pool, 2 * size, &self->buffer)) &&
         ATTEMPT(tl_queue_grow_now(self->queue, self->buffer, size)) &&
         (below(self, 4) ||
          (ATTEMPT(tl_pool_sleep(self->pool, TL_SLEEP_KEEP)) && ATTEMPT(tl_pool_wake(self->pool))));
}

static bool record(request *self) {
  tl_list *list = self->list;
  const uint64_t size = self->size;
  const uint64_t scratch = self->end == OVERDRAWN ? UINT64_C(1) << 60 : sizeof(float) * SIDE * SIDE;
  if (!make_buffer(self, size + 1) ||
      !ATTEMPT(tl_buffer_view(self->buffer, 1, size, &self->view)) || !import(self) ||
      !ATTEMPT(tl_list_alloc(list, self->pool, scratch, &self->temporary))) {
    return false;
  }
  const tl_matmul matmul =
      tl_matmul_make(TL_F32, SIDE, SIDE, SIDE, self->imported, self->imported, self->temporary);
  return ATTEMPT((below(self, 2) ? tl_list_upload : tl_list_upload_borrowed)(list, self->view, 0,
                                                                             self->sent, size)) &&
         ATTEMPT(tl_list_matmul(list, &matmul)) && ATTEMPT(tl_list_free(list, self->temporary)) &&
         ATTEMPT(tl_list_download(list, self->received, self->view, 0, size));
}

static void ignore(void *user_data, tl_status status, const char *message) {
  (void)user_data, (void)status, (void)message;
}

static bool run(request *self) {
  const tl_point gate = {self->gate, 1}, done = {self->done, 1};
  const tl_submission submission = {sizeof submission, "request", &gate, 1, self->list, &done, 1};
  int descriptor = -1;
  if (!ATTEMPT(tl_semaphore_notify(self->done, 1, ignore, NULL)) ||
      !ATTEMPT(tl_semaphore_open_fd(self->done, 1 + below(self, 2), &descriptor))) {
    return false;
  }
  close(descriptor);
  return ATTEMPT(tl_queue_submit(self->queue, &submission)) &&
         ATTEMPT(self->end == CANCELLED ? tl_queue_cancel(self->queue, done)
                 : self->end == ABORTED
                     ? tl_semaphore_fail(self->gate, TL_ABORTED, "the client left")
                     : tl_semaphore_signal(self->gate, 1)) &&
         ATTEMPT(tl_semaphore_wait(self->done, 1, TL_FOREVER));
}

static void release(request *self) {
  if (self->gate) (void)tl_semaphore_fail(self->gate, TL_ABORTED, "the request has ended");
  if (self->queue) (void)tl_queue_finish(self->queue, TL_FOREVER);
  const bool owners_first = below(self, 2);
  for (int pass = 0; pass < 2; ++pass) {
    if (owners_first == (pass == 0)) {
      tl_device_close(self->own_device);
      tl_pool_release(self->pool);
      tl_queue_release(self->queue);
      continue;
    }
    tl_buffer *const buffers[] = {self->buffer, self->view, self->imported, self->temporary};
    for (size_t i = 0; i < BENCH_COUNT(buffers); ++i) tl_buffer_release(buffers[i]);
    tl_list_release(self->list);
    tl_executable_release(self->executable);
    tl_semaphore_release(self->gate);
    tl_semaphore_release(self->done);
  }
}

bool stress_churn(stress_rig *rig, uint64_t seed) {
  request self = {rig, seed, .armed = false};
  self.end = below(&self, 2) ? RUNS : (ending)below(&self, ENDINGS);
  self.size = 1 + below(&self, UINT64_C(1) << below(&self, LARGEST_SHIFT + 1));
  self.sent = rig->noise + below(&self, STRESS_NOISE_BYTES - self.size);
  self.received = bench_alloc(self.size, 1);
  self.armed = below(&self, 3) == 0 && bench_device_is_emulated(&rig->device);
  if (self.armed) STRESS_TRY(rig, tl_emulator_fail_call(NULL, 1 + below(&self, MOST_CALLS), 0));
  const bool succeeded = make_objects(&self) && record(&self) && run(&self);
  if (self.armed) tl_emulator_disarm();
  if (succeeded && (self.end != RUNS || memcmp(self.sent, self.received, self.size) != 0)) {
    stress_fail(rig, "a request has wrong bytes, or succeeded when it had to fail");
  }
  stress_count(&rig->counts.bytes_compared, succeeded ? self.size : 0);
  release(&self);
  free(self.received);
  return !succeeded;
}
