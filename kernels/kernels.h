// The library's GPU code: loading it, choosing launches for some work, and issuing them.
#ifndef KERNELS_KERNELS_H_
#define KERNELS_KERNELS_H_

#include "kernels/experts/experts.h"
#include "kernels/narrow/narrow.h"
#include "kernels/plan/batch.h"
#include "kernels/utility/utility.h"

// Loads and resolves every kernel now, because doing so later would stall behind running work.
// `context` must outlive the result. Both enter the context themselves.
tl_status tl_kernels_load(tl_context *context, tl_kernel_family forced, bool batch_invariant,
                          tl_kernels **out_kernels);
void tl_kernels_unload(tl_kernels *kernels);

// The families that were loaded, and why. It lives as long as they do.
const char *tl_kernels_reason(const tl_kernels *kernels);

#endif  // KERNELS_KERNELS_H_
