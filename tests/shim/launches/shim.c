#include "tests/shim/launches/shim.h"

#include <ctype.h>

#include "kernels/common/table.h"
#include "kernels/kernels.h"

static _Thread_local char letters[64];
static _Thread_local size_t count;
static _Thread_local const tl_launch *noted;  // That of the last letter, until it is issued.

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap asks for these names.
const tl_launch *__real_tl_gemm_batch_launch(tl_gemm_batch *batch, size_t index, uint64_t table);

const tl_launch *__wrap_tl_gemm_batch_launch(tl_gemm_batch *batch, size_t index, uint64_t table) {
  const tl_launch *launch = __real_tl_gemm_batch_launch(batch, index, table);
  const tl_gemm_header *header = launch->parameters[0];
  const char *const choices = header->order & TL_GEMM_JOINS ? "jb" : "ws";
  noted = count < sizeof letters - 1 ? launch : NULL;
  if (noted) {
    letters[count++] = choices[(header->order & TL_GEMM_B_READY) != 0];
  }
  return launch;
}

tl_status __real_tl_launch_issue(tl_context *context, const tl_launch *launch, CUstream stream,
                                 bool may_overlap);

tl_status __wrap_tl_launch_issue(tl_context *context, const tl_launch *launch, CUstream stream,
                                 bool may_overlap) {
  if (launch == noted && !may_overlap) {
    letters[count - 1] = (char)toupper(letters[count - 1]);
  }
  noted = NULL;
  return __real_tl_launch_issue(context, launch, stream, may_overlap);
}
// NOLINTEND(bugprone-reserved-identifier)

void shim_watch_launches(void) {
  count = 0;
  noted = NULL;
}

const char *shim_watched_launches(void) {
  letters[count] = 0;
  return letters;
}
