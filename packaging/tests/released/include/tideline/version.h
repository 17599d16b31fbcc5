// The version of these headers, and of the library that a program has loaded.
#ifndef TIDELINE_VERSION_H_
#define TIDELINE_VERSION_H_

#include "tideline/types.h"

// The package reads these three lines. Before 1.0, a new minor version may change the API.
#define TL_VERSION_MAJOR 0
#define TL_VERSION_MINOR 1
#define TL_VERSION_PATCH 0

// Later versions give greater numbers, and #if can compare them.
#define TL_MAKE_VERSION(major, minor, patch) (1000000U * (major) + 1000U * (minor) + (patch))
#define TL_VERSION TL_MAKE_VERSION(TL_VERSION_MAJOR, TL_VERSION_MINOR, TL_VERSION_PATCH)

// The TL_VERSION that the library was built with.
TL_API uint32_t tl_version(void);

// The same as text, such as "0.1.0". It is never freed.
TL_API const char *tl_version_string(void);

#endif  // TIDELINE_VERSION_H_
