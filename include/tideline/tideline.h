// Tideline: a GPU backend for inference runtimes, on the CUDA Driver API.
//
// Rules that hold for every header:
// - Any thread may call anything, and objects may be released in any order.
// - A call that does not return TL_OK was refused and has changed nothing, unless it says
//   otherwise. tl_last_error() gives the cause.
// - A call does not block unless it says so.
// - Releasing NULL does nothing. Labels are copied, and cut at TL_LABEL_SIZE - 1 bytes.
// - If anything of a device existed at a fork, the child may release handles, which does nothing,
//   and exit or exec. Its other calls are refused with TL_INVALID_STATE.
// - A struct that starts with `struct_size` may grow: set that field to its sizeof. Options may
//   also be NULL or all zero, which means the defaults.
#ifndef TIDELINE_TIDELINE_H_
#define TIDELINE_TIDELINE_H_

#include "tideline/debug.h"
#include "tideline/device.h"
#include "tideline/elastic.h"
#include "tideline/experts.h"
#include "tideline/interop.h"
#include "tideline/kernel.h"
#include "tideline/kinds.h"
#include "tideline/list.h"
#include "tideline/matmul.h"
#include "tideline/memory.h"
#include "tideline/narrow.h"
#include "tideline/queue.h"
#include "tideline/semaphore.h"
#include "tideline/status.h"
#include "tideline/types.h"
#include "tideline/version.h"

#endif  // TIDELINE_TIDELINE_H_
