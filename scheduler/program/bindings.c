#include "scheduler/program/bindings.h"

#include <stdlib.h>

#include "base/alloc.h"

// The span of a buffer that the list touches through one handle: a parameter, or the buffer itself.
typedef struct span {
  tl_buffer *buffer;
  uint64_t begin, end;
  bool written;
} span;

static int compare_spans(const void *left, const void *right) {
  const span *a = left;
  const span *b = right;
  if (a->buffer != b->buffer) {
    return (uintptr_t)a->buffer < (uintptr_t)b->buffer ? -1 : 1;
  }
  return (a->begin > b->begin) - (a->begin < b->begin);
}

// The hazard analysis assumed that different handles never share a byte that is written.
static tl_status check_spans(span *spans, size_t count) {
  qsort(spans, count, sizeof *spans, compare_spans);
  uint64_t touched_end = 0;
  uint64_t written_end = 0;
  for (size_t i = 0; i < count; ++i) {
    if (i > 0 && spans[i].buffer != spans[i - 1].buffer) {
      touched_end = written_end = 0;
    }
    if (spans[i].written && (spans[i].buffer->traits & TL_TRAIT_READ_ONLY)) {
      return TL_FAIL(TL_INVALID_ARGUMENT, "the list writes %s, which was imported read-only",
                     tl_buffer_describe(spans[i].buffer).text);
    }
    if (spans[i].begin < (spans[i].written ? touched_end : written_end)) {
      return TL_FAIL(TL_INVALID_ARGUMENT,
                     "the list reaches the same bytes of %s under two names, and writes them",
                     tl_buffer_describe(spans[i].buffer).text);
    }
    touched_end = tl_max(touched_end, spans[i].end);
    written_end = spans[i].written ? tl_max(written_end, spans[i].end) : written_end;
  }
  return TL_OK;
}

static tl_status check_aliases(const tl_program *program, tl_bindings *bindings) {
  span *spans = tl_calloc(program->uses.count, sizeof *spans);
  if (!spans) {
    return TL_NO_HOST_MEMORY("a list's bindings");
  }
  tl_status status = TL_OK;
  size_t count = 0;
  for (uint32_t i = 0; i < program->uses.count && status == TL_OK; ++i) {
    const tl_use *use = tl_use_at(&program->uses, i);
    const tl_extent *extent = &program->extents[i];
    span found = {use->buffer, extent->begin, extent->end, extent->written};
    if (use->is_parameter) {
      const tl_binding *binding = &bindings->of[use->number];
      found.buffer = tl_use_at(&bindings->uses, binding->use)->buffer;
      found.begin += binding->offset;
      found.end += binding->offset;
    } else if ((use->allocates || use->frees) && tl_use_set_find(&bindings->uses, use->buffer)) {
      status = TL_FAIL(TL_INVALID_ARGUMENT, "a parameter is bound to %s, which the list %s",
                       tl_buffer_describe(use->buffer).text, use->frees ? "frees" : "allocates");
    }
    if (found.begin < found.end) {
      spans[count++] = found;
    }
  }
  status = status == TL_OK ? check_spans(spans, count) : status;
  tl_free(spans);
  return status;
}

static tl_status check_alignments(const tl_program *program, tl_buffer *const *bound) {
  for (uint32_t i = 0; i < program->uses.count; ++i) {
    const tl_use *use = tl_use_at(&program->uses, i);
    const uint32_t alignment = program->extents[i].alignment;
    if (use->is_parameter && alignment && tl_buffer_skew(bound[use->number]) % alignment) {
      return TL_FAIL(
          TL_INVALID_ARGUMENT,
          "parameter %u of the list must start at a multiple of %u bytes, and %s does not",
          use->number, alignment, tl_buffer_describe(bound[use->number]).text);
    }
  }
  return TL_OK;
}

static tl_status refuse_unbound(const tl_program *program, uint32_t number) {
  const tl_use *use = tl_use_at(&program->uses, 0);
  while (!use->is_parameter || use->number != number) {
    use = tl_use_at(&program->uses, use->position + 1);
  }
  return TL_FAIL(TL_INVALID_STATE, "parameter %u of the list has not been bound: %s", number,
                 tl_buffer_describe(use->buffer).text);
}

static tl_status fill(tl_bindings *bindings, const tl_program *program, tl_buffer *const *bound) {
  for (uint32_t i = 0; i < program->parameters; ++i) {
    if (!bound[i]) {
      return refuse_unbound(program, i);
    }
    bindings->of[i].offset = bound[i]->view_offset;
    tl_use *use = NULL;
    TL_TRY(tl_use_set_add(&bindings->uses, tl_buffer_root(bound[i]), false, &use));
    bindings->of[i].use = use->position;
  }
  TL_TRY(check_alignments(program, bound));
  return check_aliases(program, bindings);
}

tl_status tl_bindings_create(const tl_program *program, tl_buffer *const *bound,
                             tl_bindings **out_bindings) {
  tl_bindings *bindings = tl_calloc(1, sizeof *bindings + program->parameters * sizeof(tl_binding));
  if (!bindings) {
    return TL_NO_HOST_MEMORY("a list's bindings");
  }
  atomic_init(&bindings->refs, 1);
  tl_use_set_init(&bindings->uses);
  const tl_status status = fill(bindings, program, bound);
  if (status != TL_OK) {
    tl_bindings_release(bindings);
    return status;
  }
  *out_bindings = bindings;
  return TL_OK;
}

void tl_bindings_release(tl_bindings *bindings) {
  if (bindings && tl_unref(&bindings->refs)) {
    tl_use_set_destroy(&bindings->uses);
    tl_free(bindings);
  }
}
