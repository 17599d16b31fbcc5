// Multiplies a 2x3 matrix by a 3x2 one on the GPU.
#include <stdio.h>

#include "tideline/tideline.h"

int main(void) {
  const float a_host[] = {1, 2, 3, 4, 5, 6};
  const float b_host[] = {1, 0, 0, 1, 1, 1};
  float c_host[4];
  tl_device *device = NULL;
  tl_queue *queue = NULL;
  tl_list *list = NULL;
  tl_buffer *a = NULL, *b = NULL, *c = NULL;
  int failed = tl_device_open(NULL, &device) || tl_queue_create(device, NULL, &queue) ||
               tl_list_create(device, &list) || tl_list_alloc(list, NULL, sizeof a_host, &a) ||
               tl_list_alloc(list, NULL, sizeof b_host, &b) ||
               tl_list_alloc(list, NULL, sizeof c_host, &c);
  const tl_matmul matmul = tl_matmul_make(TL_F32, 2, 2, 3, a, b, c);
  failed = failed || tl_list_upload(list, a, 0, a_host, sizeof a_host) ||
           tl_list_upload(list, b, 0, b_host, sizeof b_host) || tl_list_matmul(list, &matmul) ||
           tl_list_download(list, c_host, c, 0, sizeof c_host) ||
           tl_queue_submit(queue, &(tl_submission){sizeof(tl_submission), .list = list}) ||
           tl_queue_finish(queue, TL_FOREVER);
  if (failed) {
    fprintf(stderr, "%s\n", tl_last_error());
  } else {
    printf("%g %g\n%g %g\n", c_host[0], c_host[1], c_host[2], c_host[3]);
  }
  tl_buffer_release(a), tl_buffer_release(b), tl_buffer_release(c);
  tl_list_release(list), tl_queue_release(queue), tl_device_close(device);
  return failed;
}
