// The child of a fork inherits locks that nobody will release, and no usable context. So if
// anything of a device existed at the fork, the child's releases do nothing and its other calls are
// refused.
#ifndef BASE_FORK_H_
#define BASE_FORK_H_

#include <stdbool.h>

#include "tideline/status.h"

__attribute__((visibility("hidden"))) extern bool tl_is_forked_child;

// Counts the contexts that exist.
void tl_fork_count_context(int change);

__attribute__((cold)) tl_status tl_fork_refuse(void);

#endif  // BASE_FORK_H_
