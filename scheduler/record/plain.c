// The short way to record a matmul, for the plain ones that inference is mostly made of: one
// product that is not empty, into a row-major C, on buffers that are bound.
//
// It only ever accepts. Whatever it declines, record_matmul.c records or refuses; and what it
// accepts, it records as that file would, but for the regions, which follow from the gemm.
#include "base/inline.h"
#include "scheduler/record/list.h"

// Declines unless the condition holds. Without the odds, the compiler takes code behind so many
// checks to be cold.
#define EXPECT(condition)                                             \
  do {                                                                \
    if (__builtin_expect_with_probability(!(condition), 0, 0.9999)) { \
      return false;                                                   \
    }                                                                 \
  } while (0)

enum { C = TL_MATMUL_C, A = TL_MATMUL_A, B = TL_MATMUL_B, BIAS = TL_MATMUL_BIAS };

// The matmul that is being written behind the program's.
typedef struct draft {
  const tl_lanes *device;
  tl_gemm *gemm;
  tl_buffer *buffers[TL_MOST_OPERANDS];
} draft;

static inline uint64_t bytes_of(unsigned type) { return type == TL_F32 ? 4 : 2; }

static inline tl_region region_at(uint64_t offset, uint64_t element, bool turned, uint64_t rows,
                                  uint64_t columns, uint64_t ld) {
  return (tl_region){
      offset, (turned ? rows : columns) * element, turned ? columns : rows, ld * element, 1, 0};
}

// `start` is the address of the operand's buffer.
static TL_ALWAYS_INLINE tl_region region_of(const tl_gemm *gemm, int operand, uint64_t start) {
  const uint64_t input = bytes_of(gemm->input_type);
  switch (operand) {
    case C:
      return region_at(gemm->c - start, bytes_of(gemm->output_type), false, gemm->m, gemm->n,
                       gemm->ldc);
    case A:
      return region_at(gemm->a - start, input, gemm->a_transposed, gemm->m, gemm->k, gemm->lda);
    case B:
      return region_at(gemm->b - start, input, gemm->b_transposed, gemm->k, gemm->n, gemm->ldb);
    default:
      return region_at(gemm->bias - start, bytes_of(gemm->bias_type), false, 1, gemm->n, gemm->n);
  }
}

void tl_program_describe_plain(tl_program *program) {
  for (size_t i = 0; program->addressed_count && i < program->command_count; ++i) {
    const tl_command *command = &program->commands[i];
    if (command->kind != TL_COMMAND_MATMUL || !command->matmul.plain) {
      continue;
    }
    for (uint32_t operand = 0; operand < command->access_count; ++operand) {
      tl_access *access = &program->accesses[command->first_access + operand];
      access->region = region_of(&program->gemms[command->matmul.gemm], (int)operand,
                                 tl_use_at(&program->uses, access->buffer)->buffer->address);
    }
  }
}

static TL_NEVER_INLINE bool overlaps_c(const tl_gemm *gemm, int operand, uint64_t start) {
  const tl_region source = region_of(gemm, operand, start), target = region_of(gemm, C, start);
  return tl_regions_overlap(&source, &target);
}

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
  return true;
}

// Checks a matrix of `rows` by `columns`, both below 2^31, and finds its place.
static TL_ALWAYS_INLINE bool place(draft *to, int operand, const tl_matrix *matrix,
                                   uint64_t element, uint64_t rows, uint64_t columns,
                                   uint64_t *out_address, uint64_t *out_ld) {
  const bool turned = operand != C && matrix->layout == TL_TRANSPOSED;
  uint64_t ld = turned ? rows : columns;
  uint64_t elements = rows * columns;
  if (__builtin_expect(matrix->ld != 0, 0)) {
    const uint64_t gaps = (turned ? columns : rows) - 1;
    EXPECT(matrix->ld >= ld && matrix->ld <= INT32_MAX);
    elements += gaps * (matrix->ld - ld);
    ld = gaps ? matrix->ld : ld;
  }
  *out_ld = ld;
  tl_buffer *buffer = matrix->buffer;
  uint64_t offset = matrix->offset;
  uint64_t end = 0;
  EXPECT(buffer && !__builtin_add_overflow(offset, elements * element, &end) &&
         end <= buffer->size);
  if (__builtin_expect(buffer->viewed != NULL, 0)) {
    offset += buffer->view_offset;
    buffer = buffer->viewed;
  }
  EXPECT(buffer->state == TL_BUFFER_BOUND && buffer->device == to->device);
  const uint64_t address = buffer->address + offset;
  EXPECT(!(address & (element - 1)));
  to->buffers[operand] = buffer;
  *out_address = address;
  if (operand == C) {
    EXPECT(!(buffer->traits & TL_TRAIT_READ_ONLY));
  } else if (__builtin_expect(buffer == to->buffers[C], 0)) {
    EXPECT(!overlaps_c(to->gemm, operand, buffer->address));
  }
  return true;
}

static TL_ALWAYS_INLINE bool name(tl_program *program, const draft *from, int operand,
                                  tl_access *accesses) {
  tl_buffer *buffer = from->buffers[operand];
  const uint32_t next = program->uses.count;
  tl_use *use = NULL;
  EXPECT(tl_use_set_add(&program->uses, buffer, false, &use) == TL_OK);
  accesses[operand].buffer = use->position;
  accesses[operand].write = operand == C;
  tl_program_note_access(program, use, use->position == next, operand == C);
  return true;
}

static TL_ALWAYS_INLINE bool record(tl_list *list, const tl_matmul *matmul) {
  tl_program *program = list->program;
  const tl_bias *bias = &matmul->bias;
  const size_t operands = bias->buffer ? BIAS + 1 : BIAS;
  EXPECT(program && !list->submitted && has_room(program, operands));
  tl_gemm *gemm = &program->gemms[program->gemm_count];
  draft next = {list->device->lanes, gemm, {0}};
  const uint64_t m = matmul->m, n = matmul->n, k = matmul->k;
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
  gemm->a_transposed = matmul->a.layout & 1;
  gemm->b_transposed = matmul->b.layout & 1;
  gemm->bias_per_row = false;
  gemm->allow_tf32 = matmul->flags & TL_MATMUL_ALLOW_TF32;
  EXPECT(place(&next, C, &matmul->c, bytes_of(matmul->c.type), m, n, &gemm->c, &gemm->ldc));
  const uint64_t input = bytes_of(matmul->a.type);
  EXPECT(place(&next, A, &matmul->a, input, m, k, &gemm->a, &gemm->lda));
  EXPECT(place(&next, B, &matmul->b, input, k, n, &gemm->b, &gemm->ldb));
  if (operands > BIAS) {
    const tl_matrix row = {bias->buffer, bias->offset, .type = bias->type};
    EXPECT(bias->type == matmul->a.type || bias->type == TL_F32);
    EXPECT(place(&next, BIAS, &row, bytes_of(bias->type), 1, n, &gemm->bias, &(uint64_t){0}));
  }

  tl_access *accesses = &program->accesses[program->access_count];
  const uint32_t known = program->uses.count;
  if (!name(program, &next, C, accesses) || !name(program, &next, A, accesses) ||
      !name(program, &next, B, accesses) ||
      (operands > BIAS && !name(program, &next, BIAS, accesses))) {
    tl_use_set_truncate(&program->uses, known);
    return false;
  }
  tl_program_commit_matmul(program, true, true, operands);
  return true;
}

tl_status tl_list_matmul(tl_list *list, const tl_matmul *matmul) {
  TL_REQUIRE(list);
  TL_REQUIRE(matmul);
  if (is_plain(matmul)) {
    tl_spin_lock(&list->lock);
    const bool recorded = record(list, matmul);
    tl_spin_unlock(&list->lock);
    if (recorded) {
      return TL_OK;
    }
  }
  return tl_list_record_matmul(list, matmul);
}
