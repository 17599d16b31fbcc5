#include "python/native/runner.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct tl_python_runner {
  tl_buffer *memory;  // The device's address space.
  tl_queue *queue;
  pthread_mutex_t lock;  // Guards the list, and the queue's error.
  tl_list *list;
};

tl_status tl_python_runner_create(tl_device *device, void *stream, tl_python_runner **out_runner) {
  tl_python_runner *runner = calloc(1, sizeof *runner);
  if (!runner) {
    return TL_OUT_OF_MEMORY;
  }
  pthread_mutex_init(&runner->lock, NULL);
  runner->memory = tl_device_address_space(device);
  const tl_queue_options named = {.struct_size = sizeof named, .label = "tideline.torch"};
  tl_status status = tl_queue_wrap(device, stream, &named, &runner->queue);
  if (status != TL_OK || (status = tl_list_create(device, &runner->list)) != TL_OK) {
    tl_python_runner_release(runner);
    return status;
  }
  *out_runner = runner;
  return TL_OK;
}

void tl_python_runner_release(tl_python_runner *runner) {
  tl_list_release(runner->list);
  tl_queue_release(runner->queue);
  pthread_mutex_destroy(&runner->lock);
  free(runner);
}

static tl_status record(tl_python_runner *runner, const tl_python_plan *plan,
                        const uint64_t *addresses) {
  tl_python_command command = plan->command;
  for (uint32_t i = 0; i < plan->operand_count; ++i) {
    const struct {
      tl_buffer *buffer;
      uint64_t offset;
    } operand = {addresses[i] ? runner->memory : NULL, addresses[i]};
    memcpy((char *)&command + plan->places[i], &operand, sizeof operand);
  }
  switch (plan->kind) {
    case TL_PYTHON_MATMUL:
      return tl_list_matmul(runner->list, &command.matmul);
    case TL_PYTHON_EXPERTS:
      return tl_list_experts(runner->list, &command.experts);
    case TL_PYTHON_PACK:
      return tl_list_pack(runner->list, &command.pack);
    case TL_PYTHON_UNPACK:
      return tl_list_unpack(runner->list, &command.unpack);
    default:
      return tl_list_quantize(runner->list, &command.quantize);
  }
}

tl_status tl_python_run(tl_python_runner *runner, const tl_python_plan *const *plans, size_t count,
                        const uint64_t *addresses) {
  const tl_submission submission = {.struct_size = sizeof submission, .list = runner->list};
  tl_status status = TL_OK;
  pthread_mutex_lock(&runner->lock);
  for (size_t i = 0; i < count && status == TL_OK; addresses += plans[i++]->operand_count) {
    status = record(runner, plans[i], addresses);
  }
  if (status == TL_OK && (status = tl_queue_submit(runner->queue, &submission)) == TL_OK) {
    status = tl_queue_take_error(runner->queue);
  }
  tl_list_reset(runner->list);
  pthread_mutex_unlock(&runner->lock);
  return status;
}
