// Checks a matmul, and records it in the form that the kernels take.
//
// Programs record thousands of matmuls for each step, so this is a hot path. The checks only say
// which rule was broken, and refuse() puts that into words.
#include <inttypes.h>

#include "base/arguments.h"
#include "scheduler/record/epilogue.h"
#include "scheduler/record/list.h"
#include "scheduler/record/packing.h"

#define C TL_OPERAND_C
#define A TL_OPERAND_A
#define B TL_OPERAND_B
#define BIAS TL_OPERAND_BIAS
#define OFFSETS TL_OPERAND_OFFSETS
#define SCALES TL_OPERAND_A_SCALES

// The size of tl_matmul before it had a gate, groups and a packing. Such a struct is read in place
// too, so those fields may be read only where the variant has them.
#define FIRST_SIZE TL_SIZE_THROUGH(tl_matmul, flags)

// One of the caller's operands as it is stored: `batch` blocks of `rows` by `columns` elements.
typedef struct stored {
  tl_matrix matrix;
  uint64_t rows, columns, batch;
} stored;

// The properties of a matmul that decide how it is recorded.
typedef struct variant {
  bool empty;  // C has no elements.
  bool reads;  // A and B are read.
  bool batched;
  bool swapped;  // C is transposed. The kernels write rows, so they compute B' * A' instead.
  bool gated, grouped, packed;
} variant;

static const char *const names[] = {[C] = "C",
                                    [A] = "A",
                                    [B] = "B",
                                    [BIAS] = "the bias",
                                    [OFFSETS] = "the array of offsets",
                                    [SCALES] = "the array of scales"};

static TL_ALWAYS_INLINE stored stored_form(const tl_matmul *matmul, tl_operand_role role,
                                           variant kind) {
  const tl_row_groups *groups = &matmul->groups;
  if (role == OFFSETS) {
    // An int32 is stored like an f32.
    return (stored){{groups->buffer, groups->offset, .type = TL_F32}, 1, groups->count, 1};
  }
  if (role == SCALES) {
    const tl_scales *scales = &matmul->a_scales;
    return (stored){{scales->buffer, scales->offset, .type = TL_F32},
                    1,
                    tl_scale_count(scales->scaling, matmul->m, matmul->k),
                    1};
  }
  if (role == B && kind.packed) {
    // Its slices are stored like rows of bytes.
    const uint64_t slices = tl_ceil_div(matmul->n, TL_PACKED_COLUMNS);
    const uint64_t bytes = tl_packing_matrix_bytes(&matmul->packing, 1, matmul->k);
    return (stored){{matmul->b.buffer, matmul->b.offset, bytes,
                     matmul->b.stride ? slices * bytes : 0, .type = TL_F8},
                    slices,
                    bytes,
                    kind.grouped ? groups->count : matmul->batch};
  }
  if (role == BIAS) {
    const tl_bias *bias = &matmul->bias;
    const uint64_t stride = kind.grouped ? groups->bias_stride : 0;
    return (stored){{bias->buffer, bias->offset, .stride = stride, .type = bias->type},
                    1,
                    matmul->n,
                    stride ? groups->count : 1};
  }
  const tl_matrix *matrix = role == A ? &matmul->a : role == B ? &matmul->b : &matmul->c;
  const uint64_t rows = role == B ? matmul->k : matmul->m;
  const uint64_t columns = role == A                 ? matmul->k
                           : role == C && kind.gated ? matmul->n / 2
                                                     : matmul->n;
  const bool transposed = role == C ? kind.swapped : matrix->layout == TL_TRANSPOSED;
  return (stored){*matrix, transposed ? columns : rows, transposed ? rows : columns,
                  role == B && kind.grouped ? groups->count
                  : kind.batched            ? matmul->batch
                                            : 1};
}

static TL_ALWAYS_INLINE bool has_extras(const tl_matmul *matmul) {
  return matmul->struct_size != FIRST_SIZE &&
         (matmul->gate.gating | matmul->gate.reserved | (uintptr_t)matmul->groups.buffer |
          matmul->groups.count | matmul->packing.format | (uintptr_t)matmul->a_scales.buffer |
          matmul->a_scales.reserved);
}

static variant variant_of(const tl_matmul *matmul) {
  const bool extended = has_extras(matmul);
  const bool grouped = extended && matmul->groups.buffer;
  const bool empty =
      !matmul->m || !matmul->n || !matmul->batch || (grouped && !matmul->groups.count);
  return (variant){empty,
                   !empty && matmul->k && matmul->alpha != 0,
                   matmul->batch != 1,
                   matmul->c.layout == TL_TRANSPOSED,
                   extended && matmul->gate.gating,
                   grouped,
                   extended && matmul->packing.format};
}

// The role that the caller's operand has in the gemm, and the other way round.
static TL_ALWAYS_INLINE tl_operand_role swap_role(tl_operand_role role, variant kind) {
  return !kind.swapped ? role : role == A ? B : role == B ? A : role;
}

// ---- Refusals ----

typedef enum rule {
  SHAPE_FITS,
  OPTIONS_ARE_KNOWN,
  FORMAT_IS_KNOWN,
  TYPES_AGREE,
  LD_COVERS_A_ROW,
  SIZE_FITS,
  OFFSET_IS_ALIGNED,
  PACKED_IS_ALIGNED,
  ENTRIES_ARE_APART,
} rule;

static const char *type_name(tl_type type) {
  return tl_type_is_valid(type) || type == TL_F8 ? tl_types[type].name : "of an unknown type";
}

static TL_COLD tl_status refuse(const tl_matmul *matmul, rule broken, tl_operand_role role) {
  const stored form = stored_form(matmul, role, variant_of(matmul));
  const tl_matrix *matrix = &form.matrix;
  if (broken == TYPES_AGREE && !tl_type_is_valid(matrix->type)) {
    broken = FORMAT_IS_KNOWN;
  }
  switch (broken) {
    case SHAPE_FITS:
      return TL_FAIL(TL_OUT_OF_RANGE,
                     "matmul: m %" PRIu64 ", n %" PRIu64 ", k %" PRIu64 " and batch %" PRIu64
                     " must each be below 2^31",
                     matmul->m, matmul->n, matmul->k, matmul->batch);
    case OPTIONS_ARE_KNOWN:
      return matmul->bias.reserved
                 ? TL_FAIL(TL_INVALID_ARGUMENT,
                           "matmul: bias.reserved is %" PRIu32 ", and must be 0",
                           matmul->bias.reserved)
                 : TL_FAIL(TL_INVALID_ARGUMENT,
                           "matmul: unknown activation (%d) or flags (0x%" PRIx32 ")",
                           (int)matmul->activation, matmul->flags);
    case FORMAT_IS_KNOWN:
      return TL_FAIL(TL_INVALID_ARGUMENT, "matmul: %s has an unknown type (%d) or layout (%d)",
                     names[role], (int)matrix->type, (int)matrix->layout);
    case TYPES_AGREE:
      return role == BIAS
                 ? TL_FAIL(TL_INVALID_ARGUMENT,
                           "matmul: the bias is %s, and must be %s like A, or f32",
                           type_name(matrix->type), type_name(matmul->a.type))
                 : TL_FAIL(TL_INVALID_ARGUMENT,
                           "matmul: A is %s, B is %s and C is %s; A and B must have one type, and "
                           "C that type or f32",
                           type_name(matmul->a.type), type_name(matmul->b.type),
                           type_name(matmul->c.type));
    case LD_COVERS_A_ROW:
      return TL_FAIL(TL_INVALID_ARGUMENT,
                     "matmul: %s has ld %" PRIu64 ", less than its stored rows of %" PRIu64
                     " elements",
                     names[role], matrix->ld, form.columns);
    case SIZE_FITS:
      return TL_FAIL(TL_OUT_OF_RANGE,
                     "matmul: the size of %s overflows: %" PRIu64 " by %" PRIu64 " with ld %" PRIu64
                     ", %" PRIu64 " times with stride %" PRIu64,
                     names[role], form.rows, form.columns, matrix->ld ? matrix->ld : form.columns,
                     form.batch, matrix->stride);
    case PACKED_IS_ALIGNED:
      return TL_FAIL(TL_INVALID_ARGUMENT,
                     "matmul: B is packed, but its offset %" PRIu64 " is not a multiple of 16",
                     matrix->offset + tl_buffer_skew(matrix->buffer));
    case OFFSET_IS_ALIGNED:
      return TL_FAIL(TL_INVALID_ARGUMENT,
                     "matmul: %s has offset %" PRIu64 ", not a multiple of its %" PRIu32
                     "-byte elements",
                     names[role], matrix->offset + tl_buffer_skew(matrix->buffer),
                     tl_type_bytes(matrix->type));
    default:
      return TL_FAIL(TL_INVALID_ARGUMENT,
                     "matmul: the %" PRIu64 " batch entries of C overlap, with stride %" PRIu64,
                     matmul->batch, matrix->stride);
  }
}

// Refuses the enclosing function's `matmul` unless the condition holds.
#define CHECK(condition, rule, role)     \
  do {                                   \
    if (TL_UNLIKELY(!(condition))) {     \
      return refuse(matmul, rule, role); \
    }                                    \
  } while (0)

// ---- Checks ----

// `input` is the type that C and the bias may have beside f32.
static TL_ALWAYS_INLINE tl_status check_description(const tl_matmul *matmul, tl_type input,
                                                    bool packed) {
  const tl_bias *bias = &matmul->bias;
  CHECK((matmul->m | matmul->n | matmul->k | matmul->batch) <= INT32_MAX, SHAPE_FITS, C);
  CHECK(tl_type_is_valid(input) && (unsigned)matmul->a.layout <= TL_TRANSPOSED, FORMAT_IS_KNOWN, A);
  CHECK(packed || (unsigned)matmul->b.layout <= TL_TRANSPOSED, FORMAT_IS_KNOWN, B);
  CHECK((unsigned)matmul->c.layout <= TL_TRANSPOSED, FORMAT_IS_KNOWN, C);
  CHECK(packed || matmul->b.type == input, TYPES_AGREE, B);
  CHECK(matmul->c.type == input || matmul->c.type == TL_F32, TYPES_AGREE, C);
  CHECK(!bias->buffer || bias->type == input || bias->type == TL_F32, TYPES_AGREE, BIAS);
  CHECK((unsigned)matmul->activation <= TL_ACTIVATION_CLAMPED_SILU &&
            !((matmul->flags & ~(uint32_t)TL_MATMUL_ALLOW_TF32) | bias->reserved),
        OPTIONS_ARE_KNOWN, C);
  return TL_OK;
}

// The 16-bit type that the kernel of a matmul with a packed B has.
static tl_type packed_input(const tl_matmul *matmul) {
  return matmul->a.type != TL_F8 ? matmul->a.type : matmul->c.type == TL_F16 ? TL_F16 : TL_BF16;
}

static tl_status check_packed(const tl_matmul *matmul) {
  TL_TRY(tl_check_packing("matmul", &matmul->packing));
  if (matmul->a.type != matmul->packing.type) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "matmul: A is %s, but B is packed for %s",
                   type_name(matmul->a.type), type_name(matmul->packing.type));
  }
  if (matmul->c.layout != TL_ROW_MAJOR) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "matmul: a packed B needs a row-major C");
  }
  if (matmul->a.type != TL_F8) {
    return TL_OK;
  }
  if (matmul->a.layout != TL_ROW_MAJOR || matmul->batch > 1) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "matmul: an A of f8 must be row-major, with a batch of 1");
  }
  return TL_OK;
}

static tl_status check_gated(const tl_matmul *matmul) {
  if (matmul->n % 2) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "matmul: n is %" PRIu64 ", but a gate needs an even number of columns of B",
                   matmul->n);
  }
  return matmul->beta == 0 && matmul->c.layout == TL_ROW_MAJOR
             ? TL_OK
             : TL_FAIL(TL_INVALID_ARGUMENT, "matmul: a gate needs a beta of 0 and a row-major C");
}

static tl_status check_grouped(const tl_matmul *matmul) {
  const tl_row_groups *groups = &matmul->groups;
  if (!groups->buffer) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "matmul: groups.count is %" PRIu64 ", but groups.buffer is NULL", groups->count);
  }
  if ((groups->count | groups->bias_stride) > INT32_MAX) {
    return TL_FAIL(TL_OUT_OF_RANGE,
                   "matmul: groups.count %" PRIu64 " and groups.bias_stride %" PRIu64
                   " must each be below 2^31",
                   groups->count, groups->bias_stride);
  }
  return matmul->batch == 1 && matmul->a.layout == TL_ROW_MAJOR && matmul->c.layout == TL_ROW_MAJOR
             ? TL_OK
             : TL_FAIL(TL_INVALID_ARGUMENT,
                       "matmul: groups need a batch of 1, and a row-major A and C");
}

static TL_NEVER_INLINE tl_status check_extras(const tl_matmul *matmul) {
  const bool packed = has_extras(matmul) && matmul->packing.format;
  TL_TRY(packed ? check_packed(matmul) : TL_OK);
  TL_TRY(check_description(matmul, packed ? packed_input(matmul) : matmul->a.type, packed));
  if (!has_extras(matmul)) {
    return tl_check_epilogue("matmul", matmul->activation, &(tl_gate){0});
  }
  TL_TRY(tl_check_scales("matmul", &matmul->a_scales));
  if (matmul->a_scales.buffer && matmul->a.type != TL_F8) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "matmul: A has scales, but is not f8");
  }
  TL_TRY(tl_check_epilogue("matmul", matmul->activation, &matmul->gate));
  TL_TRY(matmul->gate.gating ? check_gated(matmul) : TL_OK);
  return matmul->groups.buffer || matmul->groups.count ? check_grouped(matmul) : TL_OK;
}

// The bytes from the first element to the end of the last. False if they overflow.
static TL_ALWAYS_INLINE bool find_extent(stored form, uint64_t ld, uint64_t *out_bytes) {
  uint64_t blocks = 0;
  uint64_t total = 0;
  return !__builtin_mul_overflow(form.batch - 1, form.matrix.stride, &blocks) &&
         !__builtin_mul_overflow(form.rows - 1, ld, &total) &&
         !__builtin_add_overflow(total, blocks, &total) &&
         !__builtin_add_overflow(total, form.columns, &total) &&
         !__builtin_mul_overflow(total, (uint64_t)tl_type_bytes(form.matrix.type), out_bytes);
}

// Refuses a C that overlaps itself or an input. Its access comes first.
static TL_NEVER_INLINE tl_status check_overlaps(const tl_matmul *matmul, const tl_gemm *gemm,
                                                const tl_access *accesses, const tl_access *end) {
  for (const tl_access *access = accesses + (gemm->batch == 1); access < end; ++access) {
    if (access->buffer != accesses->buffer) {
      continue;
    }
    const tl_region target = tl_matmul_region(gemm, accesses);
    const tl_region region = tl_matmul_region(gemm, access);
    CHECK(access->role != C || !tl_region_overlaps_itself(&target), ENTRIES_ARE_APART, C);
    if (access->role != C && tl_regions_overlap(&region, &target)) {
      return TL_FAIL(
          TL_INVALID_ARGUMENT, "matmul: C at offset %" PRIu64 " overlaps %s at offset %" PRIu64,
          target.offset, names[swap_role(access->role, variant_of(matmul))], region.offset);
    }
  }
  return TL_OK;
}

// ---- Recording ----

// The matmul that is being written behind the program's last.
typedef struct draft {
  tl_program *program;
  tl_gemm *gemm;
  tl_access *accesses;  // The first is kept for C.
  uint32_t access_count;
  bool addressed;  // Every buffer so far has its memory.
} draft;

static inline bool is_invariant(const tl_program *program) {
  return program->device->info.flags & TL_DEVICE_BATCH_INVARIANT;
}

// Checks one operand, and adds its buffer to the program. If the matmul touches it, it also gets an
// access, and its address, ld and stride go into the gemm.
static TL_ALWAYS_INLINE tl_status add_operand(draft *next, const tl_matmul *matmul, variant kind,
                                              tl_operand_role role) {
  const stored form = stored_form(matmul, role, kind);
  const bool touched = role == A || role == B || role == SCALES ? kind.reads : !kind.empty;
  const bool has_elements = touched || (form.rows && form.columns && form.batch);
  const uint64_t ld = form.matrix.ld ? form.matrix.ld : form.columns;
  const uint64_t element = tl_type_bytes(form.matrix.type);
  uint64_t extent = 0;
  if (has_elements && !form.matrix.ld && form.batch == 1) {
    extent = form.rows * form.columns * element;  // Both are below 2^31, so this cannot overflow.
  } else if (has_elements) {
    CHECK(ld >= form.columns, LD_COVERS_A_ROW, role);
    CHECK(find_extent(form, ld, &extent), SIZE_FITS, role);
  } else if (!form.matrix.buffer) {
    return TL_OK;
  }
  tl_buffer *buffer = form.matrix.buffer;
  uint64_t offset = form.matrix.offset;
  TL_TRY(tl_resolve_range("matmul", names[role], &buffer, &offset, extent));
  // Memory that is not yet bound comes from a pool, and so will be aligned.
  const bool bound = buffer->state == TL_BUFFER_BOUND;
  const uint64_t address = (TL_LIKELY(bound) ? buffer->address : 0) + offset;
  CHECK(!has_elements || !(address & (element - 1)), OFFSET_IS_ALIGNED, role);
  CHECK(!has_elements || role != B || !kind.packed || address % TL_PACKED_ALIGNMENT == 0,
        PACKED_IS_ALIGNED, B);
  tl_access *access = &next->accesses[role == C ? 0 : next->access_count];
  if (touched) {
    const tl_operand_role as = swap_role(role, kind);
    tl_gemm *gemm = next->gemm;
    gemm->address[as] = address;
    const bool is_matrix = as == C || as == A || as == B;
    if (is_matrix) {
      // The ld of one row and the stride of one block may be anything, so they are not passed on.
      // But the ld decides which family runs, which in batch-invariant mode m must not.
      const bool keeps_ld =
          form.matrix.ld && (form.rows > 1 || (ld <= INT32_MAX && is_invariant(next->program)));
      *(as == C ? &gemm->ldc : as == A ? &gemm->lda : &gemm->ldb) = keeps_ld ? ld : form.columns;
    }
    if (is_matrix && form.batch > 1) {
      *(as == C   ? &gemm->stride_c
        : as == A ? &gemm->stride_a
                  : &gemm->stride_b) = form.matrix.stride;
    }
    access->region.offset = offset;
    access->write = role == C;
    access->to_end = false;
    access->role = (uint8_t)as;
    next->access_count += role != C;
    if (TL_UNLIKELY(!bound)) {
      next->addressed = false;
    }
  }
  return tl_reference_buffer(next->program, "matmul", names[role], buffer, touched && role == C,
                             touched ? &access->buffer : &(uint32_t){0});
}

static TL_ALWAYS_INLINE void begin_gemm(tl_gemm *gemm, const tl_matmul *matmul, variant kind) {
  const bool a_transposed = matmul->a.layout & 1, b_transposed = matmul->b.layout & 1;
  // Zeroing it with an initialiser compiles to a string instruction, which is slow to start.
  static const tl_gemm blank;
  const tl_gemm *volatile source = &blank;
  *gemm = *source;
  gemm->m = (uint32_t)(kind.swapped ? matmul->n : matmul->m);
  gemm->n = (uint32_t)(kind.swapped ? matmul->m : kind.gated ? matmul->n / 2 : matmul->n);
  gemm->k = kind.reads ? (uint32_t)matmul->k : 0;
  gemm->batch = kind.batched ? (uint32_t)matmul->batch : 1;
  gemm->alpha = kind.reads ? matmul->alpha : 0;
  gemm->beta = matmul->beta;
  gemm->input_type = (uint8_t)matmul->a.type;
  gemm->output_type = (uint8_t)matmul->c.type;
  gemm->bias_type = (uint8_t)matmul->bias.type;
  gemm->activation = (uint8_t)matmul->activation;
  gemm->a_transposed = kind.swapped ? !b_transposed : a_transposed;
  gemm->b_transposed = kind.swapped ? !a_transposed : b_transposed;
  gemm->bias_per_row = kind.swapped;
  gemm->allow_tf32 = matmul->flags & TL_MATMUL_ALLOW_TF32;
  if (kind.packed) {
    gemm->input_type = (uint8_t)packed_input(matmul);
    gemm->b_transposed = true;
    gemm->packed = tl_packing_form(&matmul->packing);
    gemm->a_scaling = (uint16_t)(matmul->a.type == TL_F8 ? matmul->a_scales.scaling : 0);
  }
  if (kind.gated) {
    tl_gemm_set_gate(gemm, &matmul->gate);
  }
  if (kind.grouped) {
    gemm->groups = (uint32_t)matmul->groups.count;
    gemm->stride_bias = matmul->bias.buffer ? (uint32_t)matmul->groups.bias_stride : 0;
  }
}

// After a refusal the caller removes the uses from `old_uses` on.
static TL_ALWAYS_INLINE tl_status record(tl_program *program, uint32_t old_uses,
                                         const tl_matmul *matmul, variant kind) {
  draft next = {program, &program->gemms[program->gemm_count],
                &program->accesses[program->access_count], 1, true};
  begin_gemm(next.gemm, matmul, kind);
  TL_TRY(add_operand(&next, matmul, kind, A));
  TL_TRY(add_operand(&next, matmul, kind, B));
  TL_TRY(add_operand(&next, matmul, kind, C));
  TL_TRY(matmul->bias.buffer ? add_operand(&next, matmul, kind, BIAS) : TL_OK);
  TL_TRY(kind.grouped ? add_operand(&next, matmul, kind, OFFSETS) : TL_OK);
  TL_TRY(kind.packed && matmul->a.type == TL_F8 ? add_operand(&next, matmul, kind, SCALES) : TL_OK);
  if (kind.empty) {
    ++program->index_shift;
    return TL_OK;
  }
  // Most matmuls add a new buffer for each access, and then nothing can overlap or conflict.
  if (kind.batched || !kind.reads || program->uses.count - old_uses != next.access_count) {
    TL_TRY(check_overlaps(matmul, next.gemm, next.accesses, next.accesses + next.access_count));
    tl_program_note_conflicts(program, old_uses, next.access_count);
  }
  tl_program_commit_matmul(program, next.access_count, next.addressed);
  return TL_OK;
}

static TL_NEVER_INLINE tl_status record_any(tl_program *program, uint32_t old_uses,
                                            const tl_matmul *matmul) {
  return record(program, old_uses, matmul, variant_of(matmul));
}

static TL_ALWAYS_INLINE tl_status record_locked(tl_list *list, const tl_matmul *matmul,
                                                bool plain) {
  TL_TRY(tl_list_make_room(list, "matmul", TL_OPERAND_COUNT, 1));
  tl_program *program = list->program;
  const uint32_t old_uses = program->uses.count;
  // With a constant variant the compiler specialises record() for the usual matmul.
  const bool usual = plain && matmul->m && matmul->n && matmul->k && matmul->batch == 1 &&
                     matmul->alpha != 0 && matmul->c.layout == TL_ROW_MAJOR;
  const tl_status status = TL_LIKELY(usual)
                               ? record(program, old_uses, matmul, (variant){.reads = true})
                               : record_any(program, old_uses, matmul);
  if (TL_UNLIKELY(status != TL_OK)) {
    tl_use_set_truncate(&program->uses, old_uses);
  }
  return status;
}

tl_status tl_list_matmul(tl_list *list, const tl_matmul *matmul) {
  TL_REQUIRE(list);
  TL_REQUIRE(matmul);
  tl_matmul copy;
  if (TL_UNLIKELY(matmul->struct_size != sizeof copy && matmul->struct_size != FIRST_SIZE)) {
    // A struct from another version of the header costs only this copy.
    TL_TRY(TL_READ_STRUCT(tl_matmul, flags, matmul, &copy));
    matmul = &copy;
  }
  const bool plain = !has_extras(matmul) && matmul->activation != TL_ACTIVATION_CLAMPED_SILU;
  TL_TRY(TL_LIKELY(plain) ? check_description(matmul, matmul->a.type, false)
                          : check_extras(matmul));
  tl_spin_lock(&list->lock);
  const tl_status status = record_locked(list, matmul, plain);
  tl_spin_unlock(&list->lock);
  return status;
}
