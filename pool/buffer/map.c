// The host's pointers to buffers.
#include "pool/buffer/import.h"
#include "pool/buffer/residency.h"

// With unified addressing, a pool's managed or pinned memory has one address on both sides.
static tl_status find_start(tl_buffer *root, char **out_start) {
  tl_status status = TL_OK;
  tl_spin_lock(&root->lock);
  if (root->state != TL_BUFFER_BOUND) {
    status = tl_buffer_refuse_locked(root);
  } else if (root->traits & TL_TRAIT_IMPORTED) {
    *out_start = tl_import_pointer(root->block);
  } else {
    *out_start = (char *)(uintptr_t)root->address;  // NOLINT(performance-no-int-to-ptr)
  }
  tl_spin_unlock(&root->lock);
  return status;
}

tl_status tl_buffer_map(tl_buffer *buffer, void **out_pointer) {
  TL_REQUIRE(buffer);
  TL_REQUIRE(out_pointer);
  tl_buffer *root = tl_buffer_root(buffer);
  if (!(root->traits & TL_TRAIT_HOST_VISIBLE)) {
    // These two kinds are the same on every device, and the buffer's may be gone.
    return tl_kind_refuse(
        "map", &(tl_capabilities){0},
        root->traits & TL_TRAIT_IMPORTED ? TL_MEMORY_IMPORTED_DEVICE : TL_MEMORY_DEVICE,
        TL_USAGE_MAP, TL_COMPATIBLE_EXPORT_HOST);
  }
  char *start = NULL;
  TL_TRY(find_start(root, &start));
  if (buffer->size) {
    tl_residency_forget(root, buffer->view_offset, buffer->size);
  }
  *out_pointer = buffer->size ? start + buffer->view_offset : NULL;
  return TL_OK;
}
