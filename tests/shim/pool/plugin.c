// A shared library with Tideline and its jemalloc inside, as a runtime's plugin would have them.
#include <stdio.h>
#include <string.h>

#include "tideline/tideline.h"

// Sends a few bytes through the staging arena and back. Gives 0 if they arrive.
TL_API int plugin_round_trip(void) {
  const tl_device_options options = {.struct_size = sizeof options, .driver = TL_DRIVER_EMULATOR};
  const char sent[] = "through the arena";
  char received[sizeof sent] = "";
  tl_device *device = NULL;
  tl_queue *queue = NULL;
  tl_list *list = NULL;
  tl_buffer *buffer = NULL;
  const bool failed =
      tl_device_open(&options, &device) || tl_queue_create(device, NULL, &queue) ||
      tl_list_create(device, &list) || tl_list_alloc(list, NULL, sizeof sent, &buffer) ||
      tl_list_upload(list, buffer, 0, sent, sizeof sent) ||
      tl_list_download(list, received, buffer, 0, sizeof sent) ||
      tl_queue_submit(queue,
                      &(tl_submission){.struct_size = sizeof(tl_submission), .list = list}) ||
      tl_queue_finish(queue, TL_FOREVER);
  if (failed) {
    (void)fprintf(stderr, "%s\n", tl_last_error());
  }
  tl_buffer_release(buffer);
  tl_list_release(list);
  tl_queue_release(queue);
  tl_device_close(device);
  return failed || memcmp(sent, received, sizeof sent) != 0;
}
