// Divides a batch of matmuls among the families, and keeps the launches that they plan.
#include <string.h>

#include "base/alloc.h"
#include "base/math.h"
#include "kernels/plan/registry.h"

enum { TABLE_ALIGNMENT = 256, RANK_COUNT = 128, LEAST_DEEP_K = 512, DEPTH_RATIO = 4 };

typedef struct planned_launch {
  tl_launch launch;
  size_t parameter, table;  // Offsets in the batch's arrays.
  bool has_table;
} planned_launch;

typedef struct byte_array {
  char *bytes;
  size_t size, capacity;
  size_t initialised;  // The driver copies padding too, so none of it is left undefined.
} byte_array;

struct tl_gemm_batch {
  planned_launch *launches;
  size_t launch_count, launch_capacity;
  byte_array parameters, tables;
  const tl_gemm **scratch;  // Room for three lists of the matmuls.
  tl_gemm *plain;           // Those that are without extras, if any other has them.
  size_t scratch_capacity, plain_capacity;
};

// What the matmuls of one arithmetic amount to.
typedef struct survey {
  size_t count;
  uint32_t min_k, max_k;
} survey;

static tl_status append(byte_array *array, size_t size, size_t *out_offset) {
  const size_t offset = tl_round_up(array->size, TABLE_ALIGNMENT);
  TL_TRY(TL_RESERVE(array->bytes, array->capacity, offset + size));
  array->size = offset + size;
  if (array->initialised < array->size) {
    memset(array->bytes + array->initialised, 0, array->size - array->initialised);
    array->initialised = array->size;
  }
  *out_offset = offset;
  return TL_OK;
}

tl_status tl_gemm_batch_add(tl_gemm_batch *batch, const tl_launch *launch, size_t parameter_bytes,
                            size_t table_bytes, void **out_parameter, void **out_table) {
  TL_TRY(TL_RESERVE(batch->launches, batch->launch_capacity, batch->launch_count + 1));
  planned_launch *added = &batch->launches[batch->launch_count++];
  *added = (planned_launch){.launch = *launch, .has_table = table_bytes != 0};
  TL_TRY(append(&batch->parameters, parameter_bytes, &added->parameter));
  *out_parameter = batch->parameters.bytes + added->parameter;
  if (table_bytes) {
    TL_TRY(append(&batch->tables, table_bytes, &added->table));
    *out_table = batch->tables.bytes + added->table;
  }
  return TL_OK;
}

// Whether the matmuls differ only in their addresses, so that planning can look at one.
static bool are_alike(const tl_gemm *gemms, size_t count) {
  const size_t skipped = sizeof gemms->address;
  for (size_t i = 1; i < count; i++) {
    if (memcmp((const char *)&gemms[i] + skipped, (const char *)gemms + skipped,
               sizeof *gemms - skipped) != 0) {
      return false;
    }
  }
  return true;
}

static survey survey_of(const tl_gemm *gemms, size_t count, tl_arithmetic arithmetic) {
  survey found = {.min_k = UINT32_MAX};
  for (const tl_gemm *gemm = gemms; gemm < gemms + count; gemm++) {
    if (tl_gemm_arithmetic(gemm) == arithmetic) {
      found.count++;
      found.min_k = (uint32_t)tl_min(found.min_k, gemm->k);
      found.max_k = (uint32_t)tl_max(found.max_k, gemm->k);
    }
  }
  return found;
}

// Rises with k, in four steps for each doubling. Below RANK_COUNT.
static inline uint32_t rank_of(uint32_t k) {
  const uint32_t exponent = 29 - (uint32_t)__builtin_clz(k | 4);
  return 4 * exponent + (k >> exponent);
}

static size_t list_all(const tl_gemm *gemms, size_t count, const tl_gemm **order) {
  for (size_t i = 0; i < count; i++) {
    order[i] = &gemms[i];
  }
  return count;
}

// Lists and counts the matmuls of one arithmetic. Blocks start in table order, so the longest go
// first and the short ones fill the last gaps.
static size_t order_by_k(const tl_gemm *gemms, size_t count, tl_arithmetic arithmetic,
                         const tl_gemm **order) {
  const survey found = survey_of(gemms, count, arithmetic);
  if (found.count == 0) {
    return 0;
  }
  const uint32_t top = rank_of(found.max_k);
  const uint32_t ranks = top - rank_of(found.min_k) + 1;
  size_t next[RANK_COUNT + 1];
  memset(next, 0, (ranks + 1) * sizeof next[0]);
  for (size_t i = 0; ranks > 1 && i < count; i++) {
    if (tl_gemm_arithmetic(&gemms[i]) == arithmetic) {
      next[top - rank_of(gemms[i].k) + 1]++;
    }
  }
  for (uint32_t rank = 1; rank < ranks; rank++) {
    next[rank] += next[rank - 1];
  }
  for (size_t i = 0; i < count; i++) {
    if (tl_gemm_arithmetic(&gemms[i]) == arithmetic) {
      order[next[top - rank_of(gemms[i].k)]++] = &gemms[i];
    }
  }
  return found.count;
}

bool tl_gemm_set_divide(const tl_gemm_set *set, tl_gemm_set *out_deep, tl_gemm_set *out_shallow) {
  const uint32_t deepest = set->gemms[0]->k;
  size_t low = deepest < LEAST_DEEP_K ? set->count : 1, high = set->count;
  while (low < high) {
    const size_t middle = (low + high) / 2;
    if (set->gemms[middle]->k > deepest / DEPTH_RATIO) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  *out_deep = *out_shallow = *set;
  out_deep->count = low;
  out_shallow->gemms += low;
  out_shallow->count -= low;
  return out_shallow->count > 0;
}

static bool prefers(const tl_loaded_family *loaded, const tl_gemm_set *set) {
  return loaded->forced || set->invariant || !loaded->family->prefers ||
         loaded->family->prefers(loaded->state, set);
}

// Lets a family plan its share of `*left`, whose list is the first third of `scratch`, and removes
// that share.
static tl_status offer(const tl_loaded_family *loaded, tl_gemm_set *left, const tl_gemm **scratch,
                       size_t third, tl_gemm_batch *batch) {
  const tl_family *family = loaded->family;
  if ((family->only_16_bit && tl_arithmetic_type(left->arithmetic) == TL_F32) ||
      (family->only_plain &&
       (scratch[0]->rows || scratch[0]->gating || scratch[0]->packed.format))) {
    return TL_OK;
  }
  const tl_gemm **taken = scratch + third, **others = taken + third;
  tl_gemm_set share = *left;
  if (family->takes) {
    share.gemms = taken;
    share.count = 0;
    for (size_t i = 0; i < left->count; i++) {
      const tl_gemm *gemm = scratch[i];
      if (family->takes(gemm, left->invariant)) {
        taken[share.count++] = gemm;
      } else {
        others[share.others++] = gemm;
      }
    }
  }
  if (share.count == 0 || !prefers(loaded, &share)) {
    return TL_OK;
  }
  TL_TRY(family->plan(loaded->state, &share, batch));
  memcpy((void *)scratch, (const void *)others, share.others * sizeof(const tl_gemm *));
  left->count = share.others;
  return TL_OK;
}

// At most one of the matmuls has extras, and then it is the only one.
static tl_status plan_together(tl_gemm_batch *batch, const tl_kernels *kernels,
                               const tl_gemm *gemms, size_t count, bool repeated) {
  TL_TRY(TL_RESERVE(batch->scratch, batch->scratch_capacity, 3 * count));
  const bool alike = are_alike(gemms, count);
  // Most batches have one arithmetic, so starting with the first matmul's saves the other surveys.
  tl_arithmetic arithmetic = tl_gemm_arithmetic(gemms);
  for (size_t done = 0; done < count; arithmetic = (arithmetic + 1) % TL_ARITHMETIC_COUNT) {
    const size_t found = alike ? list_all(gemms, count, batch->scratch)
                               : order_by_k(gemms, count, arithmetic, batch->scratch);
    done += found;
    tl_gemm_set left = {.gemms = batch->scratch,
                        .count = found,
                        .alike = alike,
                        .arithmetic = arithmetic,
                        .repeated = repeated,
                        .invariant = kernels->batch_invariant};
    for (const tl_loaded_family *loaded = kernels->families; left.count; loaded++) {
      TL_TRY(offer(loaded, &left, batch->scratch, count, batch));
    }
  }
  return TL_OK;
}

static tl_status plan(tl_gemm_batch *batch, const tl_kernels *kernels, const tl_gemm *gemms,
                      size_t count, bool repeated) {
  size_t plain = 0;
  while (plain < count && !tl_gemm_has_extras(&gemms[plain])) {
    plain++;
  }
  if (plain == count) {
    return plan_together(batch, kernels, gemms, count, repeated);
  }
  TL_TRY(TL_RESERVE(batch->plain, batch->plain_capacity, count));
  plain = 0;
  for (const tl_gemm *gemm = gemms; gemm < gemms + count; gemm++) {
    if (tl_gemm_has_extras(gemm)) {
      TL_TRY(plan_together(batch, kernels, gemm, 1, repeated));
    } else {
      batch->plain[plain++] = *gemm;
    }
  }
  return plain ? plan_together(batch, kernels, batch->plain, plain, repeated) : TL_OK;
}

// Tells each launch what it need not wait for.
static void order_launches(tl_gemm_batch *batch, tl_gemm_hints hints) {
  for (size_t i = 0; i < batch->launch_count; i++) {
    tl_gemm_header *header =
        (tl_gemm_header *)(batch->parameters.bytes + batch->launches[i].parameter);
    header->order = (i ? TL_GEMM_JOINS : 0) | (hints.b_ready ? TL_GEMM_B_READY : 0) |
                    (hints.offsets_ready ? TL_GEMM_OFFSETS_READY : 0);
  }
}

static void clear(tl_gemm_batch *batch) {
  batch->launch_count = batch->parameters.size = batch->tables.size = 0;
}

tl_status tl_gemm_batch_plan(const tl_kernels *kernels, const tl_gemm *gemms, size_t count,
                             tl_gemm_hints hints, tl_gemm_batch **batch) {
  if (!*batch) {
    *batch = tl_calloc(1, sizeof **batch);
  }
  if (!*batch) {
    return TL_NO_HOST_MEMORY("a batch of matmuls");
  }
  clear(*batch);
  const tl_status status = count ? plan(*batch, kernels, gemms, count, hints.repeated) : TL_OK;
  if (status != TL_OK) {
    clear(*batch);
  }
  order_launches(*batch, hints);
  return status;
}

void tl_gemm_batch_destroy(tl_gemm_batch *batch) {
  if (batch) {
    tl_free(batch->launches);
    tl_free(batch->parameters.bytes);
    tl_free(batch->tables.bytes);
    tl_free((void *)batch->scratch);
    tl_free(batch->plain);
    tl_free(batch);
  }
}

size_t tl_gemm_batch_launch_count(const tl_gemm_batch *batch) { return batch->launch_count; }

size_t tl_gemm_batch_table(const tl_gemm_batch *batch, const void **out_bytes) {
  *out_bytes = batch->tables.size ? batch->tables.bytes : NULL;
  return batch->tables.size;
}

const tl_launch *tl_gemm_batch_launch(tl_gemm_batch *batch, size_t index, uint64_t table) {
  planned_launch *planned = &batch->launches[index];
  planned->launch.parameters[0] = batch->parameters.bytes + planned->parameter;
  if (planned->has_table) {
    table += planned->table;
    memcpy(planned->launch.parameters[0], &table, sizeof table);
  }
  return &planned->launch;
}
