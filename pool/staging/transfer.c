#include "pool/staging/transfer.h"

#include <sched.h>
#include <string.h>

#include "base/alloc.h"
#include "base/spinlock.h"

// One thread copies about a sixth of what the bus carries. A thread is worth starting for a few
// chunks.
enum { MOST_THREADS = 8, CHUNKS_PER_THREAD = 2 };

// The stream waits while the host unpacks such a download. No chunk is smaller.
#define SMALL_DOWNLOAD_BYTES (64 * TL_KIB)

typedef struct pipeline {
  const tl_transfer *transfer;
  uint64_t chunk_size;
  _Atomic uint64_t next_offset;
  tl_error *_Atomic error;

  pthread_mutex_t lock;  // Guards `helpers`.
  pthread_cond_t finished;
  size_t helpers;
} pipeline;

typedef struct helper {
  tl_errand errand;
  pipeline *work;
} helper;

void tl_transfer_gate_close(tl_transfer_gate *gate) {
  gate->closed = true;
  for (unsigned attempt = 0; gate->copying; ++attempt) {
    tl_back_off(attempt);
  }
}

// Rows of one width that follow each other, or a part of one row.
typedef struct rectangle {
  uint64_t offset, width, rows;
} rectangle;

// The rectangle that starts at packed byte `first`, and has at most `size` bytes. A chunk may start
// and end anywhere, so it is up to three: the rest of a row, whole rows, and the start of a row.
static rectangle rectangle_at(tl_spacing spacing, uint64_t first, uint64_t size) {
  if (spacing.pitch == spacing.width) {
    return (rectangle){first, size, 1};
  }
  const uint64_t column = first % spacing.width;
  const uint64_t offset = first / spacing.width * spacing.pitch + column;
  return column || size < spacing.width
             ? (rectangle){offset, tl_min(size, spacing.width - column), 1}
             : (rectangle){offset, spacing.width, size / spacing.width};
}

// Packs `size` of the host's bytes, from packed byte `first`, or unpacks them.
static void pack(char *packed, char *host, tl_spacing spacing, uint64_t first, uint64_t size,
                 bool unpack) {
  for (uint64_t done = 0; done < size;) {
    const rectangle part = rectangle_at(spacing, first + done, size - done);
    for (uint64_t row = 0; row < part.rows; ++row, done += part.width) {
      char *run = host + part.offset + row * spacing.pitch;
      memcpy(unpack ? run : packed + done, unpack ? packed + done : run, part.width);
    }
  }
}

static tl_status issue_rectangle(const tl_transfer *transfer, char *packed, bool pageable,
                                 rectangle part) {
  tl_context *context = transfer->lane->context;
  CUstream stream = transfer->lane->stream;
  const uint64_t address = transfer->address + part.offset;
  if (transfer->kernels && !pageable) {
    CUdeviceptr staged = 0;
    TL_TRY(TL_CU(context, mem_host_get_device_pointer, &staged, packed, 0));
    const uint64_t pitch = transfer->on_device.pitch;
    return transfer->download ? tl_kernels_copy_rows(transfer->kernels, stream, staged, part.width,
                                                     address, pitch, part.width, part.rows)
                              : tl_kernels_copy_rows(transfer->kernels, stream, address, pitch,
                                                     staged, part.width, part.width, part.rows);
  }
  if (part.rows == 1) {
    return transfer->download
               ? TL_CU(context, memcpy_dtoh_async, packed, address, part.width, stream)
               : TL_CU(context, memcpy_htod_async, address, packed, part.width, stream);
  }
  CUDA_MEMCPY2D shape = {.WidthInBytes = part.width, .Height = part.rows};
  if (transfer->download) {
    shape.srcMemoryType = CU_MEMORYTYPE_DEVICE;
    shape.srcDevice = address;
    shape.srcPitch = transfer->on_device.pitch;
    shape.dstMemoryType = CU_MEMORYTYPE_HOST;
    shape.dstHost = packed;
    shape.dstPitch = part.width;
  } else {
    shape.srcMemoryType = CU_MEMORYTYPE_HOST;
    shape.srcHost = packed;
    shape.srcPitch = part.width;
    shape.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    shape.dstDevice = address;
    shape.dstPitch = transfer->on_device.pitch;
  }
  return TL_CU(context, memcpy_2d_async, &shape, stream);
}

// Before a piece's copies, and with NULL after them.
static void tell_checker(const tl_checker *checker, const tl_transfer *transfer,
                         const tl_piece *piece) {
  checker->allow_pageable(piece && piece->pageable);
  if (transfer->origin.id) {
    const uint64_t last = rectangle_at(transfer->on_device, transfer->size - 1, 1).offset;
    const tl_origin_range all = {transfer->address, transfer->address + last + 1,
                                 transfer->origin.buffer, transfer->origin.command,
                                 !transfer->download};
    checker->set_origin(piece ? transfer->origin.id : 0, transfer->origin.submission, &all, 1);
  }
}

// Issues the copies between a piece and the device's bytes from packed byte `first`.
static tl_status issue_piece(const tl_transfer *transfer, const tl_piece *piece, uint64_t first,
                             uint64_t size) {
  const bool row_by_row = transfer->on_device.pitch > transfer->lane->context->caps.max_pitch;
  const tl_checker *checker = transfer->lane->context->driver->checker;
  if (checker) {
    tell_checker(checker, transfer, piece);
  }
  tl_status status = TL_OK;
  for (uint64_t done = 0; done < size && status == TL_OK;) {
    rectangle part = rectangle_at(transfer->on_device, first + done, size - done);
    part.rows = row_by_row ? 1 : part.rows;
    status = issue_rectangle(transfer, (char *)piece->memory + done, piece->pageable, part);
    done += part.width * part.rows;
  }
  if (checker) {
    tell_checker(checker, transfer, NULL);
  }
  return status;
}

static tl_status copy_on_host(const tl_transfer *transfer, const tl_piece *piece, uint64_t offset,
                              size_t size) {
  tl_transfer_gate always_open = {0};
  tl_transfer_gate *gate = transfer->gate ? transfer->gate : &always_open;
  tl_staging_note_access(transfer->staging, piece, size, !transfer->download);
  ++gate->copying;
  const bool open = !gate->closed;
  if (open) {
    pack(piece->memory, transfer->host, transfer->on_host, offset, size, transfer->download);
  }
  --gate->copying;
  return open ? TL_OK : TL_FAIL(TL_CANCELLED, "the transfer was cancelled");
}

// Moves one chunk. `*in_flight` is the thread's previous upload, which it waits for here so that it
// never has more than two pieces.
static tl_status move_chunk(const tl_transfer *transfer, uint64_t offset, size_t size,
                            tl_fence *in_flight) {
  tl_lane *lane = transfer->lane;
  tl_piece *piece = NULL;
  TL_TRY(tl_staging_alloc(transfer->staging, size, &piece));
  tl_status status = TL_OK;
  tl_fences uses = {0};
  if (transfer->download) {
    status = issue_piece(transfer, piece, offset, size);
    status = status == TL_OK ? tl_fence_wait(tl_lane_fence(lane), TL_FOREVER) : status;
    if (status != TL_OK) {
      // The copies before the one that failed may still be writing to the piece.
      tl_fences_add(&uses, tl_lane_fence(lane));
    }
    status = status == TL_OK ? copy_on_host(transfer, piece, offset, size) : status;
  } else if ((status = copy_on_host(transfer, piece, offset, size)) == TL_OK) {
    status = issue_piece(transfer, piece, offset, size);
    tl_fences_add(&uses, tl_lane_fence(lane));
  }
  tl_staging_free(transfer->staging, piece, &uses);
  if (status == TL_OK && !transfer->download && size < transfer->size) {
    const tl_fence previous = *in_flight;
    *in_flight = tl_lane_fence(lane);
    TL_TRY(tl_fence_record(*in_flight));
    return tl_fence_wait(previous, TL_FOREVER);
  }
  return status;
}

// Threads take chunks in turn, so one's host copy overlaps the others' time on the bus.
static void move_chunks(pipeline *work) {
  const tl_transfer *transfer = work->transfer;
  tl_fence in_flight = {0};
  tl_scope scope;
  tl_status status = tl_context_enter(transfer->lane->context, &scope);
  while (status == TL_OK && !work->error) {
    const uint64_t offset = atomic_fetch_add(&work->next_offset, work->chunk_size);
    if (offset >= transfer->size) {
      break;
    }
    status =
        move_chunk(transfer, offset, tl_min(work->chunk_size, transfer->size - offset), &in_flight);
    tl_workers_note_progress(transfer->lane->owner->workers);
  }
  tl_context_leave(&scope);
  if (status != TL_OK) {
    tl_error *error = tl_error_capture(status);
    if (!atomic_compare_exchange_strong(&work->error, &(tl_error *){NULL}, error)) {
      tl_error_release(error);
    }
  }
}

// Of all transfers. More would only share the same memory bandwidth.
static atomic_size_t helping;

static void help(tl_errand *errand) {
  pipeline *work = TL_CONTAINER(errand, helper, errand)->work;
  move_chunks(work);
  --helping;
  pthread_mutex_lock(&work->lock);
  --work->helpers;
  pthread_cond_signal(&work->finished);
  pthread_mutex_unlock(&work->lock);
}

static size_t thread_count(const pipeline *work) {
  const uint64_t wanted = work->transfer->size / work->chunk_size / CHUNKS_PER_THREAD;
  cpu_set_t cpus;
  if (wanted < 2 || sched_getaffinity(0, sizeof cpus, &cpus) != 0) {
    return 1;
  }
  return tl_min(tl_min(wanted, MOST_THREADS), (uint64_t)CPU_COUNT(&cpus));
}

tl_status tl_transfer_run(const tl_transfer *transfer) {
  pipeline work = {.transfer = transfer,
                   .chunk_size = tl_staging_chunk_size(transfer->staging),
                   .lock = PTHREAD_MUTEX_INITIALIZER,
                   .finished = PTHREAD_COND_INITIALIZER};
  helper helpers[MOST_THREADS];
  const size_t threads = thread_count(&work);
  pthread_mutex_lock(&work.lock);
  // A helper that cannot be started only makes the transfer slower.
  for (size_t i = 1; i < threads; ++i) {
    helpers[i].work = &work;
    const bool started = ++helping < MOST_THREADS &&
                         tl_workers_start(transfer->lane->owner->workers, &helpers[i].errand, help);
    work.helpers += started;
    helping -= !started;
  }
  pthread_mutex_unlock(&work.lock);
  move_chunks(&work);
  pthread_mutex_lock(&work.lock);
  while (work.helpers) {
    pthread_cond_wait(&work.finished, &work.lock);
  }
  pthread_mutex_unlock(&work.lock);
  pthread_cond_destroy(&work.finished);
  pthread_mutex_destroy(&work.lock);
  const tl_status status = tl_error_report(work.error);
  tl_error_release(work.error);
  return status;
}

// ---- Downloads that hold nothing back ----

struct tl_download {
  tl_download *next;
  tl_transfer transfer;
  tl_piece *piece;
};

// The driver calls it in stream order, on a thread that may make no CUDA call.
static void CUDA_CB unpack_download(void *argument) {
  const tl_download *download = argument;
  const tl_transfer *transfer = &download->transfer;
  ++transfer->gate->copying;
  if (!transfer->gate->closed) {
    pack(download->piece->memory, transfer->host, transfer->on_host, 0, transfer->size, true);
  }
  --transfer->gate->copying;
}

// Whether one registration, which the device may write, has all of the target.
static bool is_pinned(const tl_transfer *transfer) {
  tl_context *context = transfer->lane->context;
  CUpointer_attribute wanted[] = {
      CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
      CU_POINTER_ATTRIBUTE_RANGE_SIZE, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS};
  unsigned type = 0;
  unsigned access = 0;
  CUdeviceptr start = 0;
  size_t size = 0;
  const uint64_t host = (uintptr_t)transfer->host;
  return transfer->on_host.pitch == transfer->on_host.width &&
         context->caps.driver_version >= 11010 &&
         context->driver->pointer_get_attributes(TL_COUNT_OF(wanted), wanted,
                                                 (void *[]){&type, &start, &size, &access},
                                                 host) == CUDA_SUCCESS &&
         type == CU_MEMORYTYPE_HOST && access == CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE &&
         host >= start && host + transfer->size <= start + size;
}

tl_status tl_download_issue(const tl_transfer *transfer, tl_download **downloads,
                            bool *out_issued) {
  tl_context *context = transfer->lane->context;
  if ((*out_issued = is_pinned(transfer))) {
    return issue_piece(transfer, &(tl_piece){.memory = transfer->host}, 0, transfer->size);
  }
  const bool small =
      transfer->size <= SMALL_DOWNLOAD_BYTES && context->driver->launch_host_function;
  tl_download *download = small ? tl_malloc(sizeof *download) : NULL;
  tl_piece *piece =
      download ? tl_staging_alloc_for_list(transfer->staging, transfer->size, true) : NULL;
  if (!piece) {
    tl_free(download);
    return TL_OK;
  }
  *download = (tl_download){*downloads, *transfer, piece};
  *downloads = download;
  *out_issued = true;
  TL_TRY(issue_piece(transfer, piece, 0, transfer->size));
  return TL_CU(context, launch_host_function, transfer->lane->stream, unpack_download, download);
}

void tl_downloads_free(tl_download **downloads) {
  for (tl_download *download = NULL; (download = *downloads);) {
    *downloads = download->next;
    tl_staging_free(download->transfer.staging, download->piece, NULL);
    tl_free(download);
  }
}

// ---- Copies of a caller's data ----

static bool pin_rows(tl_staging *staging, const void *source, tl_spacing spacing, uint64_t size,
                     tl_host_copy *out_host_copy) {
  const size_t chunk_size = tl_staging_chunk_size(staging);
  tl_host_copy host_copy = {0};
  tl_piece **end = &host_copy.pieces;
  for (uint64_t offset = 0; offset < size; offset += chunk_size, end = &(*end)->next) {
    if (!(*end = tl_staging_alloc_for_list(staging, tl_min(chunk_size, size - offset), false))) {
      tl_host_copy_free(staging, &host_copy, NULL);
      return false;
    }
  }
  uint64_t offset = 0;
  for (const tl_piece *piece = host_copy.pieces; piece; piece = piece->next, offset += chunk_size) {
    const size_t part = tl_min(chunk_size, size - offset);
    tl_staging_note_access(staging, piece, part, true);
    pack(piece->memory, (char *)source, spacing, offset, part, false);
  }
  *out_host_copy = host_copy;
  return true;
}

bool tl_host_copy_pin(tl_staging *staging, const void *source, uint64_t size,
                      tl_host_copy *out_host_copy) {
  return pin_rows(staging, source, (tl_spacing){0}, size, out_host_copy);
}

tl_status tl_host_copy_create(tl_staging *staging, const void *source, tl_spacing spacing,
                              uint64_t size, tl_host_copy *out_host_copy) {
  if (pin_rows(staging, source, spacing, size, out_host_copy)) {
    return TL_OK;
  }
  *out_host_copy = (tl_host_copy){.pageable = tl_malloc(size)};
  if (!out_host_copy->pageable) {
    return TL_NO_HOST_MEMORY("the copy of an upload's source");
  }
  pack(out_host_copy->pageable, (char *)source, spacing, 0, size, false);
  return TL_OK;
}

tl_status tl_host_copy_upload_rows(const tl_host_copy *host_copy, const tl_transfer *transfer) {
  const size_t chunk_size = tl_staging_chunk_size(transfer->staging);
  uint64_t offset = 0;
  for (const tl_piece *piece = host_copy->pieces; piece;
       piece = piece->next, offset += chunk_size) {
    TL_TRY(issue_piece(transfer, piece, offset, tl_min(chunk_size, transfer->size - offset)));
  }
  return TL_OK;
}

tl_status tl_host_copy_upload(tl_staging *staging, const tl_host_copy *host_copy, tl_lane *lane,
                              uint64_t address, uint64_t size) {
  const tl_transfer transfer = {.staging = staging, .lane = lane, .address = address, .size = size};
  return tl_host_copy_upload_rows(host_copy, &transfer);
}

void tl_host_copy_free(tl_staging *staging, tl_host_copy *host_copy, const tl_fences *uses) {
  while (host_copy->pieces) {
    tl_piece *piece = host_copy->pieces;
    host_copy->pieces = piece->next;
    tl_staging_free(staging, piece, uses);
  }
  tl_free(host_copy->pageable);
  host_copy->pageable = NULL;
}
