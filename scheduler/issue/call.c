#include "scheduler/issue/call.h"

static void find_addresses(const tl_run *run, const tl_command *command, uint64_t *addresses) {
  const tl_call *call = command->call;
  for (size_t i = 0; i < call->slot_count; ++i) {
    const uint32_t operand = call->slots[i].operand;
    addresses[i] = operand == TL_NO_OPERAND ? 0 : tl_run_address(run, command, operand);
  }
}

static void declare_to_twin(const tl_run *run, const tl_command *command, tl_declared *declared) {
  *declared = (tl_declared){.count = command->access_count};
  for (uint32_t i = 0; i < command->access_count && i < TL_CHECKED_RANGES; ++i) {
    const tl_access *access = &run->program->accesses[command->first_access + i];
    declared->ranges[i].begin = tl_run_address(run, command, i);
    declared->ranges[i].end = declared->ranges[i].begin + access->region.width;
    declared->ranges[i].write = access->write;
  }
}

void tl_call_describe(const tl_run *run, const tl_command *command, tl_call_launch *out_launch) {
  const tl_call *call = command->call;
  out_launch->launch = call->launch;
  out_launch->launch.arguments = out_launch->arguments;
  find_addresses(run, command, out_launch->addresses);
  for (size_t i = 0; i < call->slot_count; ++i) {
    out_launch->arguments[i] =
        call->slots[i].value ? call->slots[i].value : &out_launch->addresses[i];
  }
  if (tl_kernel_needs_twin(call->kernel)) {
    declare_to_twin(run, command, &out_launch->declared);
    out_launch->arguments[call->slot_count] = &out_launch->declared;
  }
}

// It may make any number of calls, so the stream counts as full until they have completed.
enum { CALLS_OF_NATIVE = 1 << 16 };

tl_status tl_call_native(const tl_run *run, const tl_command *command) {
  const tl_call *call = command->call;
  tl_lane *lane = run->lane;
  uint64_t addresses[TL_MAX_CALL_ITEMS];
  find_addresses(run, command, addresses);
  const tl_native_call native = {sizeof native, lane->stream, addresses, call->slot_count,
                                 call->user_data};
  // Save this thread's message, and leave a default in case the function fails without one.
  char before[TL_MESSAGE_SIZE];
  (void)snprintf(before, sizeof before, "%s", tl_last_error());
  tl_set_message("%s", "it gave no reason");
  tl_lane_count_calls(lane, CALLS_OF_NATIVE);
  tl_set_locked_callback(true);
  const tl_status status = call->function(&native);
  tl_set_locked_callback(false);
  if (status == TL_OK) {
    tl_set_message("%s", before);
    return TL_OK;
  }
  // The function may have been the first to meet a lost device, which is then the real cause.
  (void)snprintf(before, sizeof before, "%s", tl_last_error());
  const tl_fence end = tl_lane_fence(lane);
  if (tl_fence_record(end) == TL_OK) {
    (void)tl_fence_poll(end);
  }
  TL_TRY(tl_context_check(lane->context));
  const bool can_travel =
      tl_status_is_known(status) && status != TL_TIMEOUT && status != TL_NOT_READY;
  return TL_FAIL(can_travel ? status : TL_ABORTED, "the native function '%s' failed: %s",
                 call->label, before);
}

tl_status tl_native_fail(const char *message) {
  return TL_FAIL(TL_ABORTED, "%s", message ? message : "it gave no reason");
}
