#include <inttypes.h>
#include <stdio.h>

#include "semaphores/semaphore.h"

const char *tl_points_describe(const tl_point *points, size_t count, tl_points_text *out_text) {
  char *text = out_text->text;
  const char *end = text + sizeof out_text->text;
  *text = '\0';
  for (size_t i = 0; i < count && i < TL_POINTS_DESCRIBED; ++i) {
    text += snprintf(text, end - text, "%s%s %" PRIu64, i ? ", " : "",
                     tl_semaphore_name(points[i].semaphore), points[i].value);
  }
  if (count > TL_POINTS_DESCRIBED) {
    (void)snprintf(text, end - text, " and %zu more", count - TL_POINTS_DESCRIBED);
  }
  return out_text->text;
}
