// Streams batches through a layer on two queues: one uploads the next batch while the other
// multiplies this one and downloads it. Two timelines order them, and each list is recorded once.
//
//   copy     | upload 1 | upload 2 |            | upload 3 |
//   compute             | multiply 1, download 1 | multiply 2, download 2 | multiply 3 ...
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tideline/tideline.h"

enum { BATCHES = 8, SLOTS = 2, ROWS = 32, WIDTH = 128 };

// All that one batch in flight needs. Batch n, counted from 1, has slot n % SLOTS.
typedef struct slot {
  float input[ROWS][WIDTH], output[ROWS][WIDTH];
  tl_list *upload, *compute;
} slot;

typedef struct pipeline {
  tl_device *device;
  tl_queue *copy, *compute;
  tl_semaphore *uploaded, *computed;  // Each reaches n when batch n has passed that stage.
  tl_buffer *weights;
  slot slots[SLOTS];
} pipeline;

static void check(tl_status status) {
  if (status != TL_OK) {
    fprintf(stderr, "%s\n", tl_last_error());
    exit(EXIT_FAILURE);
  }
}

static void make_stage(tl_device *device, const char *name, const char *timeline,
                       tl_queue **out_queue, tl_semaphore **out_semaphore) {
  const tl_queue_options queue = {sizeof queue, .label = name};
  const tl_semaphore_options semaphore = {sizeof semaphore, .label = timeline};
  check(tl_queue_create(device, &queue, out_queue));
  check(tl_semaphore_create(device, &semaphore, out_semaphore));
}

// The weights go on the queue that reads them, so they need no semaphore.
static void load_weights(pipeline *p) {
  static float weights[WIDTH][WIDTH];
  for (int i = 0; i < WIDTH; ++i) {
    for (int j = 0; j < WIDTH; ++j) {
      weights[i][j] = (float)((i + 2 * j) % 5 - 2);
    }
  }
  tl_list *list;
  check(tl_list_create(p->device, &list));
  check(tl_list_alloc(list, NULL, sizeof weights, &p->weights));
  check(tl_list_upload(list, p->weights, 0, weights, sizeof weights));
  const tl_submission submission = {sizeof submission, .label = "weights", .list = list};
  check(tl_queue_submit(p->compute, &submission));
  tl_list_release(list);
}

// The lists keep the buffers alive. `y` is a temporary: it has memory only while its list runs.
static void record_slot(pipeline *p, slot *s) {
  tl_buffer *x, *y;
  check(tl_queue_alloc(p->copy, NULL, sizeof s->input, &x));
  check(tl_list_create(p->device, &s->upload));
  check(tl_list_upload_borrowed(s->upload, x, 0, s->input, sizeof s->input));

  check(tl_list_create(p->device, &s->compute));
  check(tl_list_alloc(s->compute, NULL, sizeof s->output, &y));
  tl_matmul layer = tl_matmul_make(TL_F32, ROWS, WIDTH, WIDTH, x, p->weights, y);
  layer.activation = TL_ACTIVATION_RELU;
  check(tl_list_matmul(s->compute, &layer));
  check(tl_list_download(s->compute, s->output, y, 0, sizeof s->output));
  check(tl_list_free(s->compute, y));
  tl_buffer_release(x);
  tl_buffer_release(y);
}

// Neither submit blocks. The compute queue's wait is what orders the data between the two.
static void start_batch(pipeline *p, uint64_t n) {
  slot *s = &p->slots[n % SLOTS];
  for (int i = 0; i < ROWS; ++i) {
    for (int j = 0; j < WIDTH; ++j) {
      s->input[i][j] = (float)((i + j * n) % 11);
    }
  }
  const tl_point uploaded = {p->uploaded, n}, computed = {p->computed, n};
  const tl_submission upload = {.struct_size = sizeof upload,
                                .label = "upload",
                                .list = s->upload,
                                .signals = &uploaded,
                                .signal_count = 1};
  const tl_submission compute = {.struct_size = sizeof compute,
                                 .label = "layer",
                                 .waits = &uploaded,
                                 .wait_count = 1,
                                 .list = s->compute,
                                 .signals = &computed,
                                 .signal_count = 1};
  check(tl_queue_submit(p->copy, &upload));
  check(tl_queue_submit(p->compute, &compute));
}

// After this the slot is free, on the host and on the device.
static void finish_batch(pipeline *p, uint64_t n) {
  check(tl_semaphore_wait(p->computed, n, TL_FOREVER));
  double sum = 0;
  for (int i = 0; i < ROWS; ++i) {
    for (int j = 0; j < WIDTH; ++j) {
      sum += p->slots[n % SLOTS].output[i][j];
    }
  }
  printf("batch %" PRIu64 ": sum %.0f\n", n, sum);
}

int main(void) {
  static pipeline p;
  check(tl_device_open(NULL, &p.device));
  make_stage(p.device, "copy", "uploaded", &p.copy, &p.uploaded);
  make_stage(p.device, "compute", "computed", &p.compute, &p.computed);
  load_weights(&p);
  for (int i = 0; i < SLOTS; ++i) {
    record_slot(&p, &p.slots[i]);
  }

  for (uint64_t n = 1; n <= BATCHES + SLOTS; ++n) {
    if (n > SLOTS) {
      finish_batch(&p, n - SLOTS);
    }
    if (n <= BATCHES) {
      start_batch(&p, n);
    }
  }

  for (int i = 0; i < SLOTS; ++i) {
    tl_list_release(p.slots[i].upload);
    tl_list_release(p.slots[i].compute);
  }
  tl_buffer_release(p.weights);
  tl_semaphore_release(p.uploaded);
  tl_semaphore_release(p.computed);
  tl_queue_release(p.copy);
  tl_queue_release(p.compute);
  tl_device_close(p.device);
  return 0;
}
