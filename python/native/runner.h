// Runs commands on a framework's stream in a single call, because Python pays for each call.
#ifndef PYTHON_NATIVE_RUNNER_H_
#define PYTHON_NATIVE_RUNNER_H_

#include "tideline/tideline.h"

#define TL_PYTHON_MAX_OPERANDS 9

typedef enum tl_python_kind {
  TL_PYTHON_MATMUL,
  TL_PYTHON_EXPERTS,
  TL_PYTHON_PACK,
  TL_PYTHON_UNPACK,
  TL_PYTHON_QUANTIZE,
} tl_python_kind;

typedef union tl_python_command {
  tl_matmul matmul;
  tl_experts experts;
  tl_pack pack;
  tl_unpack unpack;
  tl_quantize quantize;
} tl_python_command;

// A command with no buffers. An operand is a buffer with its offset behind it, and `places` has the
// byte at which each one starts in the command.
typedef struct tl_python_plan {
  tl_python_kind kind;
  uint32_t operand_count;
  uint32_t places[TL_PYTHON_MAX_OPERANDS];
  tl_python_command command;
} tl_python_plan;

// A wrapped stream, and a list that is recorded, submitted and reset. Any thread may use it.
typedef struct tl_python_runner tl_python_runner;

TL_API tl_status tl_python_runner_create(tl_device *device, void *stream,
                                         tl_python_runner **out_runner);
TL_API void tl_python_runner_release(tl_python_runner *runner);

// Submits the commands as one list. `addresses` has the operands of each in turn, with 0 for one
// that is absent. An error of the work is taken from the queue, so the next call starts afresh.
TL_API tl_status tl_python_run(tl_python_runner *runner, const tl_python_plan *const *plans,
                               size_t count, const uint64_t *addresses);

#endif  // PYTHON_NATIVE_RUNNER_H_
