// The short way to record a matmul, for the plain ones that inference is mostly made of: one
// product that is not empty, into a row-major C, on buffers that this thread has named before.
//
// It only ever accepts. Whatever it declines, record_matmul.c records or refuses; and what it
// accepts, it records as that file would.
#include "scheduler/list.h"

// Declines unless the condition holds. Without the odds, the compiler takes code behind so many
// checks to be cold.
#define EXPECT(condition)                                             \
  do {                                                                \
    if (__builtin_expect_with_probability(!(condition), 0, 0.9999)) { \
      return false;                                                   \
    }                                                                 \
  } while (0)

enum { C, A, B, BIAS };

// What is being written behind the program's commands.
typedef struct draft {
  const tl_lanes *device;
  tl_guard guard;
  tl_access *accesses;
  tl_buffer *buffers[TL_MOST_OPERANDS];
} draft;

static inline bool is_plain(const tl_matmul *matmul) {
  EXPECT(matmul->struct_size == sizeof *matmul && matmul->batch == 1 && matmul->alpha != 0);
  const tl_type input = matmul->a.type;
  EXPECT(((matmul->m - 1) | (matmul->n - 1) | (matmul->k - 1)) < INT32_MAX);
  EXPECT((unsigned)input <= TL_BF16 && matmul->b.type == input);
  EXPECT(matmul->c.type == input || matmul->c.type == TL_F32);
  EXPECT((unsigned)(matmul->a.layout | matmul->b.layout) <= TL_TRANSPOSED);
  EXPECT(matmul->c.layout == TL_ROW_MAJOR && (unsigned)matmul->activation <= TL_ACTIVATION_SILU);
  EXPECT(!(matmul->flags & ~(uint32_t)TL_MATMUL_ALLOW_TF32));
  return true;
}

static inline bool has_room(const tl_program *program, size_t operands) {
  EXPECT(program->command_count < program->command_capacity);
  EXPECT(program->command_count < TL_MAX_COMMANDS);
  EXPECT(program->gemm_count < program->gemm_capacity);
  EXPECT(program->access_count + operands <= program->access_capacity);
  EXPECT(program->uses.count + operands <= program->uses.capacity);
  return true;
}

// Checks a matrix whose stored rows and columns are below 2^31, and drafts its access.
static TL_ALWAYS_INLINE bool place(draft *to, int operand, const tl_matrix *matrix, uint64_t rows,
                                   uint64_t columns, uint64_t *out_address, uint64_t *out_ld) {
  uint64_t ld = columns;
  if (matrix->ld) {
    EXPECT(matrix->ld >= columns && matrix->ld <= INT32_MAX);
    ld = rows > 1 ? matrix->ld : columns;
  }
  const uint64_t element = matrix->type == TL_F32 ? 4 : 2;
  const uint64_t width = columns * element;
  const uint64_t pitch = ld * element;
  tl_buffer *buffer = matrix->buffer;
  uint64_t offset = matrix->offset;
  EXPECT(buffer && offset <= buffer->size);
  EXPECT((rows - 1) * pitch + width <= buffer->size - offset);
  if (__builtin_expect(buffer->viewed != NULL, 0)) {
    offset += buffer->view_offset;
    buffer = buffer->viewed;
  }
  EXPECT(tl_biased_guard(&buffer->lock) == to->guard && buffer->device == to->device);
  const uint64_t address = buffer->address + offset;
  EXPECT(!(address & (element - 1)));
  to->buffers[operand] = buffer;
  tl_access *access = &to->accesses[operand];
  access->region = (tl_region){offset, width, rows, pitch, 1, 0};
  access->write = operand == C;
  *out_address = address;
  *out_ld = ld;
  if (operand == C) {
    EXPECT(!(buffer->traits & TL_TRAIT_READ_ONLY));
  } else if (buffer == to->buffers[C]) {
    EXPECT(!tl_regions_overlap(&access->region, &to->accesses[C].region));
  }
  return true;
}

static TL_ALWAYS_INLINE void name(tl_program *program, const draft *from, int operand) {
  tl_buffer *buffer = from->buffers[operand];
  tl_use *known = tl_use_set_find_locked(&program->uses, buffer);
  tl_use *use = known ? known : tl_use_set_link(&program->uses, buffer);
  from->accesses[operand].buffer = use->position;
  tl_program_note_access(program, use, !known, operand == C);
}

static TL_ALWAYS_INLINE bool record(tl_list *list, tl_guard guard, const tl_matmul *matmul) {
  tl_program *program = list->program;
  const tl_bias *bias = &matmul->bias;
  const size_t operands = bias->buffer ? BIAS + 1 : BIAS;
  EXPECT(has_room(program, operands));
  draft next = {list->device->lanes, guard, &program->accesses[program->access_count], {0}};
  tl_gemm *gemm = &program->gemms[program->gemm_count];
  const uint64_t m = matmul->m, n = matmul->n, k = matmul->k;
  const bool turn_a = matmul->a.layout, turn_b = matmul->b.layout;
  gemm->bias = gemm->stride_a = gemm->stride_b = gemm->stride_c = 0;
  gemm->m = (uint32_t)m;
  gemm->n = (uint32_t)n;
  gemm->k = (uint32_t)k;
  gemm->batch = 1;
  gemm->alpha = matmul->alpha;
  gemm->beta = matmul->beta;
  gemm->input_type = (uint8_t)matmul->a.type;
  gemm->output_type = (uint8_t)matmul->c.type;
  gemm->bias_type = (uint8_t)bias->type;
  gemm->activation = (uint8_t)matmul->activation;
  gemm->a_transposed = turn_a;
  gemm->b_transposed = turn_b;
  gemm->bias_per_row = false;
  gemm->allow_tf32 = matmul->flags;
  EXPECT(place(&next, C, &matmul->c, m, n, &gemm->c, &gemm->ldc));
  EXPECT(place(&next, A, &matmul->a, turn_a ? k : m, turn_a ? m : k, &gemm->a, &gemm->lda));
  EXPECT(place(&next, B, &matmul->b, turn_b ? n : k, turn_b ? k : n, &gemm->b, &gemm->ldb));
  if (operands > BIAS) {
    const tl_matrix row = {bias->buffer, bias->offset, .type = bias->type};
    EXPECT(bias->type == matmul->a.type || bias->type == TL_F32);
    EXPECT(place(&next, BIAS, &row, 1, n, &gemm->bias, &(uint64_t){0}));
  }

  name(program, &next, C);
  name(program, &next, A);
  name(program, &next, B);
  if (operands > BIAS) {
    name(program, &next, BIAS);
  }
  tl_program_commit_matmul(program, true, operands);
  return true;
}

tl_status tl_list_matmul(tl_list *list, const tl_matmul *matmul) {
  TL_REQUIRE(list);
  TL_REQUIRE(matmul);
  const tl_guard guard = is_plain(matmul) ? tl_biased_enter(&list->lock) : 0;
  if (guard) {
    const bool recorded = record(list, guard, matmul);
    tl_guard_leave(guard);
    if (recorded) {
      return TL_OK;
    }
  }
  return tl_list_record_matmul(list, matmul);
}
