// Host memory for buffer handles. Any thread may call anything.
//
// A handle is made and dropped with every alloc, where malloc would cost a fifth of the time. And
// with very many alive, each would be a miss in the TLB. So they come from runs that grow to huge
// pages, through a short list for each thread. The runs are kept for the life of the process.
#ifndef POOL_BUFFER_HANDLES_H_
#define POOL_BUFFER_HANDLES_H_

enum { TL_HANDLE_BYTES = 192 };

// Not initialised. NULL with no host memory.
void *tl_handle_alloc(void);
void tl_handle_free(void *handle);

#endif  // POOL_BUFFER_HANDLES_H_
