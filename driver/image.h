// Loading an image that the caller brings.
#ifndef DRIVER_IMAGE_H_
#define DRIVER_IMAGE_H_

#include "driver/context.h"

// Runs inside a scope of the context. The driver takes no size, so this first makes sure that it
// will read nothing beyond the image.
tl_status tl_image_load(tl_context *context, const void *image, size_t size, CUmodule *out_module);

#endif  // DRIVER_IMAGE_H_
