// Checks an expert layer, and records it as commands that the scheduler knows: routing, two grouped
// matmuls and combining, or the two launches for one token, between the alloc and the free of its
// scratch.
#include "tideline/experts.h"

#include <assert.h>
#include <inttypes.h>

#include "base/arguments.h"
#include "scheduler/record/epilogue.h"
#include "scheduler/record/list.h"
#include "scheduler/record/packing.h"

enum { MOST_COMMANDS = 6, MOST_ACCESSES = 3 + 2 * TL_OPERAND_COUNT + 4, MATMULS = 2 };

// ---- The scratch ----

// Byte offsets. Each part has a row for every pair, padded to whole vectors.
typedef struct scratch_layout {
  tl_routing_layout routing;
  uint64_t activations, activations_pitch;  // Between the two matmuls.
  uint64_t results, results_pitch;
  uint64_t bytes;
} scratch_layout;

// The pairs of a token and an expert that have to be routed.
static uint64_t pairs_of(const tl_experts *layer) {
  return layer->hidden && layer->experts ? layer->tokens * layer->chosen : 0;
}

static tl_status lay_out_scratch(const tl_experts *layer, scratch_layout *out_layout) {
  if (!tl_type_is_valid(layer->input.type)) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "experts: the input has an unknown type (%d)",
                   (int)layer->input.type);
  }
  if ((layer->tokens | layer->chosen | layer->hidden) > INT32_MAX || layer->inner > INT32_MAX / 2 ||
      layer->tokens * layer->chosen > INT32_MAX) {
    return TL_FAIL(TL_OUT_OF_RANGE,
                   "experts: tokens %" PRIu64 " times chosen %" PRIu64 ", hidden %" PRIu64
                   " and twice inner %" PRIu64 " must each be below 2^31",
                   layer->tokens, layer->chosen, layer->hidden, layer->inner);
  }
  if (layer->experts > TL_MAX_EXPERTS) {
    return TL_FAIL(TL_OUT_OF_RANGE, "experts: the layer has %" PRIu64 " experts, and can have %d",
                   layer->experts, TL_MAX_EXPERTS);
  }
  const uint64_t pairs = pairs_of(layer), element = tl_type_bytes(layer->input.type);
  scratch_layout layout = {
      .routing = tl_routing_layout_of(pairs ? layer->experts : 0, pairs),
      .activations_pitch = tl_round_up(layer->inner * element, TL_COMBINE_VECTOR_BYTES),
      .results_pitch = tl_round_up(layer->hidden * element, TL_COMBINE_VECTOR_BYTES)};
  if (pairs && layout.activations_pitch + layout.results_pitch > INT64_MAX / 2 / pairs) {
    return TL_FAIL(TL_OUT_OF_RANGE, "experts: the size of the scratch overflows");
  }
  layout.activations = tl_round_up(layout.routing.bytes, TL_BUFFER_ALIGNMENT);
  layout.results =
      tl_round_up(layout.activations + pairs * layout.activations_pitch, TL_BUFFER_ALIGNMENT);
  layout.bytes = layout.results + pairs * layout.results_pitch;
  *out_layout = layout;
  return TL_OK;
}

tl_status tl_experts_scratch_size(const tl_experts *layer, uint64_t *out_bytes) {
  TL_REQUIRE(layer);
  TL_REQUIRE(out_bytes);
  tl_experts copy;
  scratch_layout layout;
  TL_TRY(TL_READ_STRUCT(tl_experts, down_packing, layer, &copy));
  TL_TRY(lay_out_scratch(&copy, &layout));
  *out_bytes = layout.bytes;
  return TL_OK;
}

// ---- Checks ----

typedef enum part {
  OUTPUT,
  SCRATCH,
  INPUT,
  IDS,
  WEIGHTS,
  UP,
  DOWN,
  UP_BIAS,
  DOWN_BIAS,
  PART_COUNT
} part;

static const char *const names[] = {[OUTPUT] = "the output",
                                    [SCRATCH] = "the scratch",
                                    [INPUT] = "the input",
                                    [IDS] = "the matrix of ids",
                                    [WEIGHTS] = "the matrix of routing weights",
                                    [UP] = "the up projection",
                                    [DOWN] = "the down projection",
                                    [UP_BIAS] = "the up bias",
                                    [DOWN_BIAS] = "the down bias"};

// Some bytes of a buffer that is no view.
typedef struct operand {
  tl_buffer *buffer;  // NULL if none was given.
  tl_region region;   // Its width is 0 if it has no elements.
  uint32_t use;
} operand;

typedef struct draft {
  tl_experts layer;
  scratch_layout scratch;
  operand operands[PART_COUNT];
} draft;

static uint64_t up_columns(const tl_experts *layer) {
  return layer->gate.gating ? 2 * layer->inner : layer->inner;
}

static uint32_t id_bytes(const tl_experts *layer) {
  return layer->ids.type == TL_INT64 ? sizeof(int64_t) : sizeof(int32_t);
}

static tl_status check_format(const tl_experts *layer, part which, tl_type type, tl_layout layout) {
  const tl_type input = layer->input.type;
  const bool is_projection = which == UP || which == DOWN;
  if (!tl_type_is_valid(type) || (unsigned)layout > TL_TRANSPOSED) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "experts: %s has an unknown type (%d) or layout (%d)",
                   names[which], (int)type, (int)layout);
  }
  if (which != WEIGHTS && type != input && (is_projection || type != TL_F32)) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "experts: %s is %s, and must be %s like the input%s",
                   names[which], tl_types[type].name, tl_types[input].name,
                   is_projection ? "" : ", or f32");
  }
  return is_projection || layout == TL_ROW_MAJOR
             ? TL_OK
             : TL_FAIL(TL_INVALID_ARGUMENT, "experts: %s must be row-major", names[which]);
}

static tl_status check_options(const tl_experts *layer) {
  if ((unsigned)layer->ids.type > TL_INT64 || (layer->flags & ~(uint32_t)TL_MATMUL_ALLOW_TF32)) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "experts: unknown type of ids (%d) or flags (0x%" PRIx32 ")",
                   (int)layer->ids.type, layer->flags);
  }
  if (layer->ids.reserved | layer->up_bias.reserved | layer->down_bias.reserved) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "experts: the reserved fields of the ids and the biases must be 0");
  }
  return tl_check_epilogue("experts", layer->activation, &layer->gate);
}

// `count` blocks of `rows` by `columns` elements. An ld or a stride of 0 means packed.
typedef struct stored {
  tl_buffer *buffer;
  uint64_t offset, element;
  uint64_t rows, columns, ld;
  uint64_t count, stride;
} stored;

// False if its size overflows.
static bool find_region(stored form, tl_region *out_region, uint64_t *out_extent) {
  tl_region region = {form.offset, form.columns * form.element, form.rows, .count = form.count};
  uint64_t block = 0;
  const bool overflows =
      __builtin_mul_overflow(form.ld && form.rows > 1 ? form.ld : form.columns, form.element,
                             &region.pitch) ||
      __builtin_mul_overflow(form.rows, region.pitch, &block) ||
      (form.count > 1 && __builtin_mul_overflow(form.stride, form.element, &region.stride));
  if (form.count > 1 && !form.stride) {
    region.stride = block;
  }
  *out_region = region;
  return !overflows && !__builtin_mul_overflow(form.count - 1, region.stride, out_extent) &&
         !__builtin_add_overflow(*out_extent, block - region.pitch + region.width, out_extent);
}

static tl_status describe(draft *next, part which, stored form) {
  operand *found = &next->operands[which];
  *found = (operand){form.buffer, .region.offset = form.offset};
  const bool has_elements = form.rows && form.columns && form.count;
  uint64_t extent = 0;
  if (!has_elements && !form.buffer) {
    return TL_OK;
  }
  if (has_elements && form.ld && form.ld < form.columns) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "experts: %s has ld %" PRIu64 ", less than its stored rows of %" PRIu64
                   " elements",
                   names[which], form.ld, form.columns);
  }
  if (has_elements && !find_region(form, &found->region, &extent)) {
    return TL_FAIL(TL_OUT_OF_RANGE,
                   "experts: the size of %s overflows, with ld %" PRIu64 " and stride %" PRIu64,
                   names[which], form.ld, form.stride);
  }
  TL_TRY(tl_resolve_range("experts", names[which], &found->buffer, &found->region.offset, extent));
  const uint64_t start = found->region.offset + tl_buffer_skew(found->buffer);
  return !has_elements || start % form.element == 0
             ? TL_OK
             : TL_FAIL(TL_INVALID_ARGUMENT,
                       "experts: %s has offset %" PRIu64 ", not a multiple of %" PRIu64 " bytes",
                       names[which], start, form.element);
}

static tl_status describe_matrix(draft *next, part which, const tl_matrix *matrix, uint64_t rows,
                                 uint64_t columns) {
  TL_TRY(check_format(&next->layer, which, matrix->type, matrix->layout));
  const bool transposed = matrix->layout == TL_TRANSPOSED;
  return describe(next, which,
                  (stored){matrix->buffer, matrix->offset, tl_type_bytes(matrix->type),
                           transposed ? columns : rows, transposed ? rows : columns, matrix->ld,
                           which == UP || which == DOWN ? next->layer.experts : 1, matrix->stride});
}

static tl_status describe_projection(draft *next, part which, const tl_matrix *matrix,
                                     const tl_packing *packing, uint64_t k, uint64_t n) {
  if (!packing->format) {
    return describe_matrix(next, which, matrix, k, n);
  }
  TL_TRY(tl_check_packing("experts", packing));
  if (packing->type != next->layer.input.type) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "experts: the input is %s, but %s is packed for %s",
                   tl_types[next->layer.input.type].name, names[which],
                   tl_types[packing->type].name);
  }
  const uint64_t vectors = tl_packing_matrix_bytes(packing, 1, k) / TL_PACKED_ALIGNMENT;
  return describe(
      next, which,
      (stored){matrix->buffer, matrix->offset, TL_PACKED_ALIGNMENT,
               tl_ceil_div(n, TL_PACKED_COLUMNS), vectors, .count = next->layer.experts});
}

static tl_status describe_bias(draft *next, part which, const tl_bias *bias, uint64_t columns) {
  if (!bias->buffer) {
    return describe(next, which, (stored){0});
  }
  const tl_matrix matrix = {bias->buffer, bias->offset, .type = bias->type};
  return describe_matrix(next, which, &matrix, next->layer.experts, columns);
}

// The output may be the input, whose last read comes before the output's first write.
static tl_status check_overlaps(const operand *operands) {
  for (part written = OUTPUT; written <= SCRATCH; ++written) {
    const operand *target = &operands[written];
    for (part other = written + 1; target->region.width && other < PART_COUNT; ++other) {
      const operand *source = &operands[other];
      if (source->buffer == target->buffer && source->region.width &&
          !(written == OUTPUT && other == INPUT) &&
          tl_regions_overlap(&target->region, &source->region)) {
        return TL_FAIL(TL_INVALID_ARGUMENT,
                       "experts: %s at offset %" PRIu64 " overlaps %s at offset %" PRIu64,
                       names[written], target->region.offset, names[other], source->region.offset);
      }
    }
  }
  return TL_OK;
}

static tl_status check_layer(draft *next) {
  const tl_experts *layer = &next->layer;
  const uint64_t tokens = layer->tokens, hidden = layer->hidden, chosen = layer->chosen;
  TL_TRY(lay_out_scratch(layer, &next->scratch));
  TL_TRY(check_options(layer));
  TL_TRY(describe_matrix(next, INPUT, &layer->input, tokens, hidden));
  TL_TRY(describe_matrix(next, OUTPUT, &layer->output, tokens, hidden));
  TL_TRY(describe(next, IDS,
                  (stored){layer->ids.buffer, layer->ids.offset, id_bytes(layer), tokens, chosen,
                           layer->ids.ld, .count = 1}));
  TL_TRY(describe_matrix(next, WEIGHTS, &layer->weights, tokens, chosen));
  TL_TRY(describe_projection(next, UP, &layer->up, &layer->up_packing, hidden, up_columns(layer)));
  TL_TRY(describe_projection(next, DOWN, &layer->down, &layer->down_packing, layer->inner, hidden));
  TL_TRY(describe_bias(next, UP_BIAS, &layer->up_bias, up_columns(layer)));
  TL_TRY(describe_bias(next, DOWN_BIAS, &layer->down_bias, hidden));
  const uint64_t vectors = layer->scratch ? next->scratch.bytes / TL_COMBINE_VECTOR_BYTES : 0;
  TL_TRY(describe(next, SCRATCH,
                  (stored){layer->scratch, layer->scratch_offset, TL_COMBINE_VECTOR_BYTES, 1,
                           vectors, .count = 1}));
  return check_overlaps(next->operands);
}

// ---- Recording, which cannot fail once the program has room and names the buffers ----

// Some of the scratch: `rows` runs of `width` bytes.
static operand scratch_rows(const draft *next, uint64_t offset, uint64_t width, uint64_t rows) {
  operand piece = next->operands[SCRATCH];
  piece.region = (tl_region){piece.region.offset + offset, width, rows, width, .count = 1};
  return piece;
}

static tl_layer_shape shape_of(const tl_experts *layer) {
  return (tl_layer_shape){.tokens = (uint32_t)layer->tokens,
                          .hidden = (uint32_t)layer->hidden,
                          .experts = (uint32_t)layer->experts,
                          .chosen = layer->experts ? (uint32_t)layer->chosen : 0,
                          .type = (uint8_t)layer->input.type,
                          .output_type = (uint8_t)layer->output.type,
                          .weights_type = (uint8_t)layer->weights.type,
                          .id_bytes = (uint8_t)id_bytes(layer),
                          .inner = (uint32_t)layer->inner};
}

// The first operand is the one that is written.
static void add_launch(tl_program *program, tl_command_kind kind, tl_layer_shape shape,
                       const operand *operands, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    program->accesses[program->access_count + i] =
        (tl_access){operands[i].region, operands[i].use, .write = i == 0};
  }
  tl_program_commit(program, kind, count)->layer = shape;
}

// A parameter may be bound at any multiple of 4 bytes.
static bool has_aligned_rows(const operand *given) {
  const tl_region *region = &given->region;
  const uint64_t start = region->offset + tl_buffer_skew(given->buffer);
  return given->buffer->state != TL_BUFFER_PARAMETER &&
         (start | region->pitch | region->stride) % TL_COMBINE_VECTOR_BYTES == 0;
}

static bool is_one_token(const tl_program *program, const draft *next, tl_layer_shape shape) {
  const tl_experts *layer = &next->layer;
  return tl_kernels_suit_token(program->device->kernels, &shape) && !layer->up_packing.format &&
         !layer->down_packing.format && layer->up.layout == TL_TRANSPOSED &&
         layer->down.layout == TL_TRANSPOSED && has_aligned_rows(&next->operands[INPUT]) &&
         has_aligned_rows(&next->operands[UP]) && has_aligned_rows(&next->operands[DOWN]);
}

static uint32_t bias_flags(const tl_bias *bias) {
  return !bias->buffer ? 0 : TL_GEMM_BIAS | (bias->type == TL_F32 ? TL_GEMM_F32_BIAS : 0);
}

static void add_token(tl_program *program, const draft *next, tl_layer_shape shape,
                      operand activations) {
  const tl_experts *layer = &next->layer;
  const operand *given = next->operands;
  const operand up[] = {activations, given[INPUT], given[IDS],    given[WEIGHTS],
                        given[DOWN], given[UP],    given[UP_BIAS]};
  const operand down[] = {given[OUTPUT],  activations, given[IDS],
                          given[WEIGHTS], given[DOWN], given[DOWN_BIAS]};
  shape.gate_alpha = layer->gate.alpha;
  shape.gate_limit = layer->gate.limit;
  shape.flags = bias_flags(&layer->up_bias) | tl_gemm_gating_flags(layer->gate.gating) |
                (uint32_t)layer->activation << TL_GEMM_ACTIVATION_SHIFT;
  add_launch(program, TL_COMMAND_TOKEN_UP, shape, up, TL_COUNT_OF(up) - !layer->up_bias.buffer);
  shape.flags =
      bias_flags(&layer->down_bias) | (layer->output.type == TL_F32 ? TL_GEMM_F32_OUTPUT : 0);
  add_launch(program, TL_COMMAND_TOKEN_DOWN, shape, down,
             TL_COUNT_OF(down) - !layer->down_bias.buffer);
}

// `gemm` has its n, k and epilogue. The operands are by role, and an absent one has no width.
static void add_projection(tl_program *program, const draft *next, tl_gemm gemm,
                           const tl_packing *packing, const operand operands[TL_OPERAND_COUNT]) {
  const tl_experts *layer = &next->layer;
  const uint64_t element = tl_type_bytes(layer->input.type);
  const tl_region *bias = &operands[TL_OPERAND_BIAS].region;
  gemm.m = (uint32_t)pairs_of(layer);
  gemm.batch = 1;
  gemm.groups = (uint32_t)layer->experts;
  gemm.alpha = gemm.k ? 1 : 0;
  gemm.lda = operands[TL_OPERAND_A].region.pitch / element;
  gemm.packed = packing->format ? tl_packing_form(packing) : (tl_packed_form){0};
  gemm.b_transposed |= packing->format != TL_WEIGHTS_PLAIN;
  const uint64_t b_element = packing->format ? 1 : element;
  gemm.ldb = operands[TL_OPERAND_B].region.pitch / b_element;
  gemm.ldc = operands[TL_OPERAND_C].region.pitch / element;
  gemm.stride_b = operands[TL_OPERAND_B].region.stride / b_element;
  gemm.stride_bias = bias->width ? (uint32_t)(bias->width / tl_type_bytes(gemm.bias_type)) : 0;
  gemm.input_type = gemm.output_type = (uint8_t)layer->input.type;
  gemm.allow_tf32 = layer->flags & TL_MATMUL_ALLOW_TF32;
  size_t count = 0;
  bool addressed = true;
  for (uint8_t role = 0; role < (uint8_t)TL_OPERAND_COUNT; ++role) {
    const operand *source = &operands[role];
    if (source->region.width) {
      const bool bound = source->buffer->state == TL_BUFFER_BOUND;
      gemm.address[role] = (bound ? source->buffer->address : 0) + source->region.offset;
      addressed &= bound;
      program->accesses[program->access_count + count++] =
          (tl_access){source->region, source->use, .write = role == TL_OPERAND_C, .role = role};
    }
  }
  program->gemms[program->gemm_count] = gemm;
  tl_program_commit_matmul(program, count, addressed);
}

static void add_steps(tl_program *program, const draft *next) {
  const tl_experts *layer = &next->layer;
  const scratch_layout *layout = &next->scratch;
  const operand *given = next->operands;
  const uint64_t pairs = pairs_of(layer);
  const tl_layer_shape shape = shape_of(layer);
  if (pairs == 0) {
    add_launch(program, TL_COMMAND_COMBINE, shape, &given[OUTPUT], 1);
    return;
  }
  const operand routing = scratch_rows(next, 0, layout->routing.bytes, 1);
  const operand offsets =
      scratch_rows(next, layout->routing.offsets, layer->experts * sizeof(int32_t), 1);
  const operand rows = scratch_rows(next, layout->routing.rows, pairs * sizeof(int32_t), 1);
  const operand activations =
      scratch_rows(next, layout->activations, layout->activations_pitch, pairs);
  const operand results = scratch_rows(next, layout->results, layout->results_pitch, pairs);
  if (is_one_token(program, next, shape)) {
    add_token(program, next, shape, activations);
    return;
  }

  // Routing names the weights only so that they are written before it, as combining needs.
  add_launch(program, TL_COMMAND_ROUTE, shape, (operand[]){routing, given[IDS], given[WEIGHTS]}, 3);
  if (layer->inner) {
    tl_gemm up = {.n = (uint32_t)layer->inner,
                  .k = (uint32_t)layer->hidden,
                  .source_rows = (uint32_t)layer->tokens,
                  .bias_type = (uint8_t)layer->up_bias.type,
                  .activation = (uint8_t)layer->activation,
                  .b_transposed = layer->up.layout == TL_TRANSPOSED};
    tl_gemm_set_gate(&up, &layer->gate);
    add_projection(program, next, up, &layer->up_packing,
                   (operand[TL_OPERAND_COUNT]){activations, given[INPUT], given[UP], given[UP_BIAS],
                                               offsets, rows});
  }
  const tl_gemm down = {.n = (uint32_t)layer->hidden,
                        .k = (uint32_t)layer->inner,
                        .bias_type = (uint8_t)layer->down_bias.type,
                        .b_transposed = layer->down.layout == TL_TRANSPOSED};
  add_projection(
      program, next, down, &layer->down_packing,
      (operand[TL_OPERAND_COUNT]){results, activations, given[DOWN], given[DOWN_BIAS], offsets});
  program->commands[program->command_count - 1].matmul.follows_routed = layer->inner != 0;
  add_launch(program, TL_COMMAND_COMBINE, shape,
             (operand[]){given[OUTPUT], results, routing, given[WEIGHTS]}, 4);
}

// `temporary` is a new buffer for the scratch, or NULL. After a refusal the caller removes the
// uses.
static tl_status record(tl_program *program, draft *next, tl_buffer *temporary) {
  for (part which = 0; which < PART_COUNT; ++which) {
    operand *given = &next->operands[which];
    if (given->buffer) {
      TL_TRY(tl_reference_buffer(program, "experts", names[which], given->buffer,
                                 which <= SCRATCH && given->region.width, &given->use));
    }
  }
  if (!next->operands[OUTPUT].region.width) {
    ++program->index_shift;
    return TL_OK;
  }
  const size_t first = program->command_count;
  operand *scratch = &next->operands[SCRATCH];
  if (temporary) {
    *scratch = (operand){.buffer = temporary};
    TL_TRY(tl_program_add_alloc(program, program->device->pool, temporary, &scratch->use));
    tl_use_at(&program->uses, scratch->use)->written = true;
  }
  add_steps(program, next);
  if (temporary) {
    const tl_status freed = tl_program_add_free(program, scratch->use);
    assert(freed == TL_OK);  // No other list can name it.
    (void)freed;
  }
  tl_program_count_as_one(program, first);
  return TL_OK;
}

static tl_status record_locked(tl_list *list, draft *next, tl_buffer *temporary) {
  TL_TRY(tl_list_reserve(list, "experts", MOST_COMMANDS, MOST_ACCESSES, MATMULS));
  tl_program *program = list->program;
  const uint32_t old_uses = program->uses.count;
  const tl_status status = record(program, next, temporary);
  if (status != TL_OK) {
    tl_use_set_truncate(&program->uses, old_uses);
  }
  return status;
}

tl_status tl_list_experts(tl_list *list, const tl_experts *layer) {
  TL_REQUIRE(list);
  TL_REQUIRE(layer);
  draft next;
  TL_TRY(TL_READ_STRUCT(tl_experts, down_packing, layer, &next.layer));
  TL_TRY(check_layer(&next));
  tl_buffer *temporary = NULL;
  if (!next.layer.scratch && next.scratch.bytes) {
    if (!(temporary = tl_buffer_new(list->device->lanes, next.scratch.bytes))) {
      return TL_NO_HOST_MEMORY("a buffer");
    }
    temporary->traits = list->device->pool->traits;
  }
  tl_spin_lock(&list->lock);
  const tl_status status = record_locked(list, &next, temporary);
  tl_spin_unlock(&list->lock);
  tl_buffer_release_deferred(temporary);
  return status;
}
