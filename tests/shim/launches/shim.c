#include "tests/shim/launches/shim.h"

#include "kernels/kernels.h"
#include "kernels/table.h"

static _Thread_local char letters[64];
static _Thread_local size_t count;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap asks for these names.
const tl_launch *__real_tl_gemm_batch_launch(tl_gemm_batch *batch, size_t index, uint64_t table);

const tl_launch *__wrap_tl_gemm_batch_launch(tl_gemm_batch *batch, size_t index, uint64_t table) {
  const tl_launch *launch = __real_tl_gemm_batch_launch(batch, index, table);
  const tl_gemm_header *header = launch->parameters[0];
  const char *const choices = header->order & TL_GEMM_JOINS ? "jb" : "ws";
  if (count < sizeof letters - 1) {
    letters[count++] = choices[(header->order & TL_GEMM_B_SETTLED) != 0];
  }
  return launch;
}
// NOLINTEND(bugprone-reserved-identifier)

void shim_watch_launches(void) { count = 0; }

const char *shim_watched_launches(void) {
  letters[count] = 0;
  return letters;
}
