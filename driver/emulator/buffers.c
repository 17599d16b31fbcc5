// The buffers that the library cuts from its memory. The library orders one use of some memory
// after another, and the caller has to order only the accesses to one buffer.
#include <stdlib.h>

#include "driver/emulator/asked.h"

typedef struct emu_buffer {
  emu_node node;
  uint64_t number;
  tl_dlist link;  // In its stream's `unfenced`.
  emu_timestamp fence;
} emu_buffer;

static emu_node *buffers;

static void forget(emu_buffer *buffer) {
  tl_emu_tree_remove(&buffers, &buffer->node);
  tl_dlist_remove(&buffer->link);
  tl_emu_timestamp_release(&buffer->fence);
  free(buffer);
}

void tl_emu_note_alloc(CUstream handle, uint64_t address, uint64_t size) {
  static uint64_t last_number;
  EMU_LOCKED();
  emu_node *owner = handle ? NULL : tl_emu_tree_at(buffers, address);
  if (owner && size <= owner->range.end - address) {
    ((emu_buffer *)owner)->number = ++last_number;  // An import leaves the owner's memory whole.
    return;
  }
  emu_buffer *buffer = calloc(1, sizeof *buffer);
  if (!buffer) {
    tl_emu_asked_give_up();
    return;
  }
  buffer->node.range = tl_emu_dense(address, size);
  buffer->number = ++last_number;
  for (emu_node *old; (old = tl_emu_tree_find(buffers, &buffer->node.range, 0));) {
    forget((emu_buffer *)old);
  }
  tl_emu_tree_insert(&buffers, &buffer->node);
  tl_dlist_init(&buffer->link);
  emu_stream *stream = handle ? tl_emu_handle_find(handle, EMU_STREAM) : NULL;
  if (stream) {
    tl_dlist_append(&stream->unfenced, &buffer->link);
  }
}

void tl_emu_buffers_fence(emu_stream *stream) {
  TL_DLIST_EACH(link, &stream->unfenced) {
    TL_CONTAINER(link, emu_buffer, link)->fence = tl_emu_timestamp_copy(tl_emu_asked_end(stream));
    tl_dlist_remove(link);
  }
}

void tl_emu_follow_alloc(CUstream handle, uint64_t address) {
  EMU_LOCKED();
  const emu_buffer *buffer = (const emu_buffer *)tl_emu_tree_at(buffers, address);
  if (buffer) {
    tl_emu_asked_follow(handle, &buffer->fence);
  }
}

uint64_t tl_emu_buffer_at(uint64_t address) {
  const emu_buffer *buffer = (const emu_buffer *)tl_emu_tree_at(buffers, address);
  return buffer ? buffer->number : 0;
}

void tl_emu_buffers_forget(const emu_range *range) {
  for (uint64_t start = range->start; start < range->end;) {
    const emu_range rest = tl_emu_dense(start, range->end - start);
    emu_node *node = tl_emu_tree_find(buffers, &rest, 0);
    start = node ? node->range.end : range->end;
    if (node && node->range.start >= range->start) {
      forget((emu_buffer *)node);
    }
  }
}
