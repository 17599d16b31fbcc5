#include "scheduler/record/epilogue.h"

#include <inttypes.h>

_Static_assert((int)TL_GEMM_GATES_FIRST == TL_GATE_CONCATENATED &&
                   (int)TL_GEMM_GATE_PAIRS == TL_GATE_INTERLEAVED,
               "a gating is passed on as it is");

tl_status tl_check_epilogue(const char *command, tl_activation activation, const tl_gate *gate) {
  if ((unsigned)activation > TL_ACTIVATION_CLAMPED_SILU ||
      (unsigned)gate->gating > TL_GATE_INTERLEAVED) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "%s: unknown activation (%d) or gating (%d)", command,
                   (int)activation, (int)gate->gating);
  }
  if (gate->reserved) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "%s: gate.reserved is %" PRIu32 ", and must be 0", command,
                   gate->reserved);
  }
  if (activation == TL_ACTIVATION_CLAMPED_SILU && !(gate->gating && gate->limit > 0)) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "%s: the clamped activation needs a gate with a limit above 0, but the gating "
                   "is %d and the limit %g",
                   command, (int)gate->gating, (double)gate->limit);
  }
  return TL_OK;
}

void tl_gemm_set_gate(tl_gemm *gemm, const tl_gate *gate) {
  gemm->gating = (uint16_t)gate->gating;
  if (gemm->activation == TL_ACTIVATION_CLAMPED_SILU) {
    gemm->gate_alpha = gate->alpha;
    gemm->gate_limit = gate->limit;
  }
}
