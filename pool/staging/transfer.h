// Copies between pageable host memory and the device, through staging.
#ifndef POOL_STAGING_TRANSFER_H_
#define POOL_STAGING_TRANSFER_H_

#include "kernels/kernels.h"
#include "pool/staging/staging.h"

// Lets one thread stop another's transfer from touching the caller's memory. Zero is open.
typedef struct tl_transfer_gate {
  atomic_bool closed;
  atomic_uint copying;
} tl_transfer_gate;

// Blocks for at most one chunk's host copy. No host copy starts afterwards.
void tl_transfer_gate_close(tl_transfer_gate *gate);

// How one side of a transfer lies in memory: in rows of `width` bytes, `pitch` apart. Staging holds
// the rows packed, and sizes count packed bytes. With equal fields, zeros too, there are no gaps.
typedef struct tl_spacing {
  uint64_t width, pitch;
} tl_spacing;

typedef struct tl_transfer {
  tl_staging *staging;
  tl_lane *lane;
  void *host;
  uint64_t address, size;  // The size is not 0.
  tl_spacing on_host, on_device;
  bool download;
  // Set if the buffer is in host memory too, where the driver's copy would block its caller.
  const tl_kernels *kernels;
  tl_transfer_gate *gate;  // May be NULL.
  // For the driver's checker, whose findings name them. The id is 0 unless the transfer is issued
  // apart from the rest of its submission.
  struct {
    uint64_t id;
    const char *submission, *buffer;
    uint32_t command;
  } origin;
} tl_transfer;

// Copies chunk by chunk at the present end of the lane, on several threads if there are many
// chunks. An upload returns when its last chunk is issued, and a download after its last host copy.
// An upload of one chunk blocks only at the pinned cap.
tl_status tl_transfer_run(const tl_transfer *transfer);

typedef struct tl_download tl_download;

// Puts all of a download on the stream at once, if its target is pinned or it is small. It may add
// to `*downloads`, even if it fails. Those, and the transfer's gate, must last until the stream has
// passed this point. Inside a scope of the context.
tl_status tl_download_issue(const tl_transfer *transfer, tl_download **downloads, bool *out_issued);
void tl_downloads_free(tl_download **downloads);

// Data that was copied at a call, for later uploads: in pinned pieces, or else in pageable memory.
typedef struct tl_host_copy {
  tl_piece *pieces;
  void *pageable;
} tl_host_copy;

tl_status tl_host_copy_create(tl_staging *staging, const void *source, tl_spacing spacing,
                              uint64_t size, tl_host_copy *out_host_copy);

// The same for a source with no gaps, but false where that would use pageable memory.
bool tl_host_copy_pin(tl_staging *staging, const void *source, uint64_t size,
                      tl_host_copy *out_host_copy);

// Issues the upload of a copy that is in pinned pieces, inside a scope of the context.
tl_status tl_host_copy_upload_rows(const tl_host_copy *host_copy, const tl_transfer *transfer);
tl_status tl_host_copy_upload(tl_staging *staging, const tl_host_copy *host_copy, tl_lane *lane,
                              uint64_t address, uint64_t size);

void tl_host_copy_free(tl_staging *staging, tl_host_copy *host_copy, const tl_fences *uses);

#endif  // POOL_STAGING_TRANSFER_H_
