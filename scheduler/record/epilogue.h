// The activation and the gate, which a matmul and an expert layer describe alike.
#ifndef SCHEDULER_RECORD_EPILOGUE_H_
#define SCHEDULER_RECORD_EPILOGUE_H_

#include "base/status.h"
#include "kernels/plan/gemm.h"

// Refuses an unknown activation or gating, and a clamped activation without its gate or limit.
tl_status tl_check_epilogue(const char *command, tl_activation activation, const tl_gate *gate);

// Gives a gemm, which has its activation, a checked gate.
void tl_gemm_set_gate(tl_gemm *gemm, const tl_gate *gate);

#endif  // SCHEDULER_RECORD_EPILOGUE_H_
