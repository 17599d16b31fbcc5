// Multiplies a 2x3 matrix by a 3x2 one on the GPU.
#include <stdio.h>
#include <stdlib.h>

#include "tideline/tideline.h"

static void check(tl_status status) {
  if (status != TL_OK) {
    fprintf(stderr, "%s\n", tl_last_error());
    exit(EXIT_FAILURE);
  }
}

int main(void) {
  const float a_host[] = {1, 2, 3, 4, 5, 6};
  const float b_host[] = {1, 0, 0, 1, 1, 1};
  float c_host[4];
  tl_device *device;
  tl_queue *queue;
  tl_list *list;
  tl_buffer *a, *b, *c;
  check(tl_device_open(NULL, &device));
  check(tl_queue_create(device, NULL, &queue));

  // Record the commands. Nothing runs yet.
  check(tl_list_create(device, &list));
  check(tl_list_alloc(list, NULL, sizeof a_host, &a));
  check(tl_list_alloc(list, NULL, sizeof b_host, &b));
  check(tl_list_alloc(list, NULL, sizeof c_host, &c));
  check(tl_list_upload(list, a, 0, a_host, sizeof a_host));
  check(tl_list_upload(list, b, 0, b_host, sizeof b_host));
  const tl_matmul matmul = tl_matmul_make(TL_F32, 2, 2, 3, a, b, c);
  check(tl_list_matmul(list, &matmul));
  check(tl_list_download(list, c_host, c, 0, sizeof c_host));

  // Run them, and wait for the result.
  const tl_submission submission = {.struct_size = sizeof submission, .list = list};
  check(tl_queue_submit(queue, &submission));
  check(tl_queue_finish(queue, TL_FOREVER));
  printf("%g %g\n%g %g\n", c_host[0], c_host[1], c_host[2], c_host[3]);

  tl_buffer_release(a);
  tl_buffer_release(b);
  tl_buffer_release(c);
  tl_list_release(list);
  tl_queue_release(queue);
  tl_device_close(device);
  return 0;
}
