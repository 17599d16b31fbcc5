#include "scheduler/record/list.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "pool/buffer/resize.h"
#include "scheduler/program/replay.h"
#include "tideline/elastic.h"

tl_status tl_list_create(tl_device *device, tl_list **out_list) {
  TL_REQUIRE(device);
  TL_REQUIRE(out_list);
  tl_list *list = tl_calloc(1, sizeof *list);
  if (!list) {
    return TL_NO_HOST_MEMORY("a list");
  }
  list->device = tl_device_retain(device);
  *out_list = list;
  return TL_OK;
}

static void forget_bindings(tl_list *list) {
  tl_bindings_release(list->bindings);
  list->bindings = NULL;
}

static void unbind(tl_list *list) {
  forget_bindings(list);
  for (uint32_t i = 0; list->program && i < list->program->parameters; ++i) {
    tl_buffer_release_deferred(list->bound[i]);
  }
}

void tl_list_release(tl_list *list) {
  if (list && !tl_is_forked_child) {
    unbind(list);
    tl_free((void *)list->bound);
    tl_program_release(list->program);
    tl_device_release(list->device);
    tl_free(list);
    tl_run_deferred();
  }
}

void tl_list_reset(tl_list *list) {
  if (!list || tl_is_forked_child) {
    return;
  }
  tl_spin_lock(&list->lock);
  unbind(list);
  // Jobs drop the program once they are issued, so it can usually be reused while they still run.
  if (list->program && list->program->refs == 1) {
    tl_program_clear(list->program);
  } else {
    tl_program_release(list->program);
    list->program = NULL;
  }
  list->submitted = false;
  tl_spin_unlock(&list->lock);
  tl_run_deferred();
}

tl_status tl_refuse_range(const char *command, const char *operand, const tl_buffer *buffer,
                          uint64_t offset, uint64_t extent) {
  if (!buffer) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "%s: the buffer of %s is NULL", command, operand);
  }
  const char *label = buffer->label;
  return TL_FAIL(TL_OUT_OF_RANGE,
                 "%s: %s needs %" PRIu64 " bytes from offset %" PRIu64
                 ", but its buffer%s%s%s has %" PRIu64,
                 command, operand, extent, offset, label ? " '" : "", label ? label : "",
                 label ? "'" : "", buffer->size);
}

tl_status tl_operand_resolve(const char *command, tl_operand *operand, uint64_t extent) {
  return tl_resolve_range(command, operand->name, &operand->buffer, &operand->region.offset,
                          extent);
}

tl_status tl_list_reserve(tl_list *list, const char *command, size_t commands, size_t accesses,
                          size_t gemms) {
  if (list->submitted) {
    return TL_FAIL(TL_INVALID_STATE, "%s: the list has been submitted; reset it first", command);
  }
  if (!list->program) {
    TL_TRY(tl_program_create(list->device, &list->program));
  }
  tl_program *program = list->program;
  if (program->command_count + commands > TL_MAX_COMMANDS) {
    return TL_FAIL(TL_OUT_OF_RANGE, "%s: a list can have %d commands", command, TL_MAX_COMMANDS);
  }
  if (program->access_count + accesses > TL_MAX_ACCESSES) {
    return TL_FAIL(TL_OUT_OF_RANGE, "%s: a list can have 2^30 ranges", command);
  }
  // The capacities are kept within the limits, so that a list at a limit always comes here.
  TL_TRY(
      TL_RESERVE(program->commands, program->command_capacity, program->command_count + commands));
  program->command_capacity = tl_min(program->command_capacity, TL_MAX_COMMANDS);
  TL_TRY(TL_RESERVE(program->accesses, program->access_capacity, program->access_count + accesses));
  program->access_capacity = tl_min(program->access_capacity, TL_MAX_ACCESSES);
  return TL_RESERVE(program->gemms, program->gemm_capacity, program->gemm_count + gemms);
}

static void append(tl_program *program, const tl_command *command, size_t access_count) {
  program->commands[program->command_count] = *command;
  (void)tl_program_commit(program, command->kind, access_count);
}

static tl_status record_locked(tl_list *list, const char *name, const tl_command *command,
                               const tl_operand *operands, size_t count) {
  TL_TRY(tl_list_make_room(list, name, count, 0));
  tl_program *program = list->program;
  const uint32_t old_uses = program->uses.count;
  size_t access_count = 0;
  for (size_t i = 0; i < count; ++i) {
    const tl_operand *operand = &operands[i];
    tl_access *access = &program->accesses[program->access_count + access_count];
    *access = (tl_access){operand->region, .write = operand->write && !operand->unused,
                          .to_end = operand->to_end};
    const tl_status status = tl_reference_buffer(program, name, operand->name, operand->buffer,
                                                 access->write, &access->buffer);
    if (status != TL_OK) {
      tl_use_set_truncate(&program->uses, old_uses);
      return status;
    }
    access_count += !operand->unused;
  }
  if (command) {
    append(program, command, access_count);
  } else {
    ++program->index_shift;
  }
  return TL_OK;
}

tl_status tl_list_record(tl_list *list, const char *name, const tl_command *command,
                         const tl_operand *operands, size_t count) {
  tl_spin_lock(&list->lock);
  const tl_status status = record_locked(list, name, command, operands, count);
  tl_spin_unlock(&list->lock);
  return status;
}

static tl_status new_handle(const tl_list *list, const char *name, uint64_t size,
                            tl_buffer **out_buffer) {
  if (size > INT64_MAX) {
    return TL_FAIL(TL_OUT_OF_RANGE, "%s: %" PRIu64 " bytes is more than 2^63 - 1", name, size);
  }
  *out_buffer = tl_buffer_new(list->device->lanes, size);
  return *out_buffer ? TL_OK : TL_NO_HOST_MEMORY("a buffer");
}

static tl_status hand_out(tl_status status, tl_buffer *buffer, tl_buffer **out_buffer) {
  if (status == TL_OK) {
    *out_buffer = buffer;
  } else {
    tl_buffer_release_deferred(buffer);
  }
  return status;
}

static tl_status alloc_locked(tl_list *list, tl_pool *pool, tl_buffer *buffer) {
  TL_TRY(tl_list_make_room(list, "alloc", 0, 0));
  return tl_program_add_alloc(list->program, pool, buffer, &(uint32_t){0});
}

tl_status tl_list_alloc(tl_list *list, tl_pool *pool, uint64_t size, tl_buffer **out_buffer) {
  TL_REQUIRE(list);
  TL_REQUIRE(out_buffer);
  TL_TRY(tl_device_choose_pool(list->device, &pool));
  tl_buffer *buffer = NULL;
  TL_TRY(new_handle(list, "alloc", size, &buffer));
  buffer->traits = pool->traits;
  tl_spin_lock(&list->lock);
  const tl_status status = alloc_locked(list, pool, buffer);
  tl_spin_unlock(&list->lock);
  return hand_out(status, buffer, out_buffer);
}

static tl_status free_locked(tl_list *list, tl_buffer *buffer) {
  uint32_t number = 0;
  TL_TRY(tl_list_make_room(list, "free", 0, 0));
  tl_program *program = list->program;
  TL_TRY(tl_reference_buffer(program, "free", "its buffer", buffer, false, &number));
  return tl_program_add_free(program, number);
}

tl_status tl_list_free(tl_list *list, tl_buffer *buffer) {
  TL_REQUIRE(list);
  TL_REQUIRE(buffer);
  TL_TRY(tl_buffer_check_freeable(buffer));
  tl_spin_lock(&list->lock);
  const tl_status status = free_locked(list, buffer);
  tl_spin_unlock(&list->lock);
  return status;
}

static tl_status resize_locked(tl_list *list, tl_buffer *buffer, uint64_t size) {
  uint32_t number = 0;
  TL_TRY(tl_list_make_room(list, "resize", 0, 0));
  tl_program *program = list->program;
  TL_TRY(tl_reference_buffer(program, "resize", "its buffer", buffer, false, &number));
  append(program, &(tl_command){.kind = TL_COMMAND_RESIZE, .memory = {number, .size = size}}, 0);
  return TL_OK;
}

tl_status tl_list_resize(tl_list *list, tl_buffer *buffer, uint64_t size) {
  TL_REQUIRE(list);
  TL_REQUIRE(buffer);
  TL_TRY(tl_buffer_check_resize(buffer, size));
  tl_spin_lock(&list->lock);
  const tl_status status = resize_locked(list, buffer, size);
  tl_spin_unlock(&list->lock);
  return status;
}

static tl_status parameter_locked(tl_list *list, tl_buffer *parameter) {
  TL_TRY(tl_list_make_room(list, "parameter", 0, 0));
  tl_program *program = list->program;
  if (program->parameters == list->bound_capacity) {
    TL_TRY(tl_grow((void *)&list->bound, &list->bound_capacity, program->parameters + 1,
                   sizeof(tl_buffer *)));
  }
  TL_TRY(tl_use_set_add_parameter(&program->uses, parameter, program->parameters));
  list->bound[program->parameters++] = NULL;
  return TL_OK;
}

tl_status tl_list_parameter(tl_list *list, uint64_t size, tl_buffer **out_parameter) {
  TL_REQUIRE(list);
  TL_REQUIRE(out_parameter);
  tl_buffer *parameter = NULL;
  TL_TRY(new_handle(list, "parameter", size, &parameter));
  tl_spin_lock(&list->lock);
  const tl_status status = parameter_locked(list, parameter);
  tl_spin_unlock(&list->lock);
  return hand_out(status, parameter, out_parameter);
}

static tl_status bind_locked(tl_list *list, tl_buffer *parameter, tl_buffer *buffer) {
  const tl_use *use = list->program ? tl_use_set_find(&list->program->uses, parameter) : NULL;
  if (!use || !use->is_parameter) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "bind: %s is not a parameter of this list",
                   tl_buffer_describe(parameter).text);
  }
  tl_ref(&buffer->refs);
  tl_buffer_release_deferred(list->bound[use->number]);
  list->bound[use->number] = buffer;
  forget_bindings(list);
  return TL_OK;
}

tl_status tl_list_bind(tl_list *list, tl_buffer *parameter, tl_buffer *buffer) {
  TL_REQUIRE(list);
  TL_REQUIRE(parameter);
  TL_REQUIRE(buffer);
  if (buffer->device != list->device->lanes) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "bind: the buffer belongs to another device");
  }
  if (buffer->size < parameter->size) {
    return TL_FAIL(TL_OUT_OF_RANGE,
                   "bind: the parameter needs %" PRIu64 " bytes, but the buffer has %" PRIu64,
                   parameter->size, buffer->size);
  }
  if (tl_buffer_skew(buffer) % sizeof(float)) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "bind: the buffer does not start at a multiple of 4 bytes");
  }
  tl_spin_lock(&list->lock);
  const tl_status status = bind_locked(list, parameter, buffer);
  tl_spin_unlock(&list->lock);
  return tl_return(status);
}

tl_status tl_list_plan(tl_list *list) {
  if (!list->program) {
    TL_TRY(tl_program_create(list->device, &list->program));
  }
  if (!list->submitted) {
    // A refused submission may have left a snapshot that was checked against fewer commands.
    forget_bindings(list);
    TL_TRY(tl_program_plan(list->program));
  } else if (!tl_program_is_repeatable(list->program)) {
    return TL_FAIL(TL_INVALID_STATE, "the list cannot be submitted again, because %s",
                   list->program->allocs > list->program->temporaries
                       ? "one of its allocs outlives it"
                       : "it frees a buffer that it did not allocate");
  }
  if (list->submitted) {
    tl_replay_plan(list->program);
  }
  if (list->program->parameters && !list->bindings) {
    TL_TRY(tl_bindings_create(list->program, list->bound, &list->bindings));
  }
  return TL_OK;
}
