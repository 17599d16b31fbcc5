// The two allocators under test, behind one interface. A failed call ends the program.
#ifndef BENCH_POOL_SIDE_H_
#define BENCH_POOL_SIDE_H_

#include "bench/common/device.h"
#include "bench/pool/script.h"

// A queue or stream on a pool, with its live blocks by slot. One thread uses it at a time.
typedef struct pool_lane {
  void *context;  // The side's.
  void *pool;
  void *queue;
  uint64_t *addresses;
  tl_buffer **buffers;  // Only Tideline has handles.
} pool_lane;

// Device memory, and the pageable host memory that it is copied from and to.
typedef struct pool_transfer {
  void *context;  // The side's.
  bool upload;
  void *host;
  uint64_t bytes;
  void *queue;
  uint64_t address;
  tl_buffer *buffer;
} pool_transfer;

typedef struct pool_side {
  const char *name;
  void *context;

  // NULL if the device cannot have one. Only Tideline takes a budget, and 0 is none.
  void *(*create_pool)(void *context, uint64_t budget);
  uint64_t (*peak_reserved)(void *context, void *pool);
  void (*destroy_pool)(void *context, void *pool);  // Its memory is back when this returns.

  void (*create_queue)(pool_lane *lane);
  void (*destroy_queue)(pool_lane *lane);
  void (*enter_thread)(void *context);  // Before a new thread uses a lane. May be NULL.
  void (*play)(const pool_lane *lane, const pool_step *steps, size_t count);
  void (*finish)(const pool_lane *lane);

  // The device memory starts as zeroes. Copying is a contender, whose context is the transfer.
  void (*open_transfer)(pool_transfer *transfer);
  void (*copy)(void *transfer, uint64_t iterations);
  void (*close_transfer)(pool_transfer *transfer);
} pool_side;

pool_side pool_ours(bench_device *device);

pool_side pool_peer_open(uint32_t ordinal);

// Pinned host memory, from the driver.
void *pool_peer_pin(const pool_side *peer, uint64_t bytes);
void pool_peer_unpin(const pool_side *peer, void *memory);

void pool_peer_close(const pool_side *peer);

#endif  // BENCH_POOL_SIDE_H_
