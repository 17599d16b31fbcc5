// Buffers of the caller's own memory.
//
// An imported buffer's block belongs to no heap. It stands for the import, so that uses are tracked
// as they are for any other buffer.
#ifndef POOL_BUFFER_IMPORT_H_
#define POOL_BUFFER_IMPORT_H_

#include "pool/buffer/buffer.h"

tl_status tl_import_create(tl_pool_set *pool_set, const tl_import *import, tl_buffer **out_buffer);

// The caller's pointer, which for host memory may differ from the device's address.
void *tl_import_pointer(const tl_block *block);

// Visits the blocks of the set's imports. Their buffers stay alive meanwhile, so `visit` must not
// call the library.
void tl_imports_visit(const tl_pool_set *pool_set,
                      void (*visit)(const tl_block *block, void *context), void *context);

#endif  // POOL_BUFFER_IMPORT_H_
