// A program of version 0.1.0, compiled against that version's headers and run on today's library,
// on the emulator. Every struct that the library gets ends at an inaccessible page, so reading or
// writing past its old size crashes. Like those headers, it must never be brought up to date.
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tideline/emulator.h"
#include "tideline/tideline.h"

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define OK(call) EXPECT((call) == TL_OK)

// A struct that starts with struct_size, followed by an inaccessible page.
#define GUARDED(type, ...) \
  ((type *)guarded(&(type){.struct_size = sizeof(type), __VA_ARGS__}, sizeof(type)))

enum { MIB = 1 << 20 };

static tl_device *device;
static tl_queue *queue;
static int leaks;

static void expect(bool holds, const char *text, int line) {
  if (!holds) {
    fprintf(stderr, "line %d: %s is false (%s)\n", line, text, tl_last_error());
    exit(EXIT_FAILURE);
  }
}

static void *guarded(const void *value, size_t size) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
  return memcpy(pages + page - size, value, size);
}

static tl_list *new_list(void) {
  tl_list *list = NULL;
  OK(tl_list_create(device, &list));
  return list;
}

static tl_buffer *new_buffer(tl_pool *pool, uint64_t size) {
  tl_buffer *buffer = NULL;
  OK(tl_queue_alloc(queue, pool, size, &buffer));
  return buffer;
}

static void run(tl_list *list) {
  OK(tl_queue_submit(queue, GUARDED(tl_submission, .list = list)));
  OK(tl_queue_finish(queue, TL_FOREVER));
}

static void count_leak(void *count, const tl_leak *leak) {
  EXPECT(strcmp(leak->label, "kept") == 0 && leak->size == 256);
  ++*(int *)count;
}

static void open_device(void) {
  OK(tl_emulator_reset(GUARDED(tl_emulator_options, .profile = TL_EMULATOR_HOPPER, .seed = 1)));
  OK(tl_device_open(GUARDED(tl_device_options, .driver = TL_DRIVER_EMULATOR, .pinned_limit = MIB,
                            .on_leak = count_leak, .on_leak_data = &leaks),
                    &device));
  OK(tl_queue_create(device, GUARDED(tl_queue_options, .label = "old", .priority = 1), &queue));
  tl_device_info *info = GUARDED(tl_device_info, .name = NULL);
  OK(tl_device_get_info(device, info));
  EXPECT(info->driver == TL_DRIVER_EMULATOR && info->compute_capability == 90 && info->page_bytes);
  tl_staging_stats *staging = GUARDED(tl_staging_stats, .limit_bytes = 0);
  OK(tl_device_get_staging_stats(device, staging));
  EXPECT(staging->limit_bytes == MIB);
  EXPECT(tl_version() >= TL_VERSION && strcmp(tl_status_name(TL_TIMEOUT), "TIMEOUT") == 0);
}

// relu(2 * A * B + bias), with B stored [n,k] and A bound to a parameter, often enough to replay.
static void multiply(void) {
  const float a_host[] = {1, 2, 3, 4, 5, 6}, b_host[] = {1, 0, 1, 0, 1, 1}, bias_host[] = {1, -20};
  float c_host[4] = {0};
  tl_list *list = new_list();
  tl_buffer *a = new_buffer(NULL, sizeof a_host), *b = new_buffer(NULL, sizeof b_host);
  tl_buffer *bias = new_buffer(NULL, sizeof bias_host), *input = NULL, *c = NULL;
  OK(tl_list_upload(list, a, 0, a_host, sizeof a_host));
  OK(tl_list_upload_borrowed(list, b, 0, b_host, sizeof b_host));
  OK(tl_list_upload(list, bias, 0, bias_host, sizeof bias_host));
  run(list);

  tl_list_reset(list);
  OK(tl_list_parameter(list, sizeof a_host, &input));
  OK(tl_list_alloc(list, NULL, sizeof c_host, &c));
  tl_matmul matmul = tl_matmul_make(TL_F32, 2, 2, 3, input, b, c);
  matmul.alpha = 2;
  matmul.b.layout = TL_TRANSPOSED;
  matmul.bias.buffer = bias;
  matmul.activation = TL_ACTIVATION_RELU;
  OK(tl_list_matmul(list, guarded(&matmul, sizeof matmul)));
  matmul.m = 3;
  EXPECT(tl_list_matmul(list, guarded(&matmul, sizeof matmul)) == TL_OUT_OF_RANGE);
  OK(tl_list_download(list, c_host, c, 0, sizeof c_host));
  OK(tl_list_free(list, c));
  OK(tl_list_bind(list, input, a));
  for (int i = 0; i < 6; ++i) {
    c_host[0] = 0;
    run(list);
    EXPECT(c_host[0] == 9 && c_host[1] == 0 && c_host[2] == 21 && c_host[3] == 2);
  }
  tl_queue_counters *counters = GUARDED(tl_queue_counters, .dispatches = 0);
  OK(tl_queue_get_counters(queue, counters));
  EXPECT(counters->dispatches == 6 && counters->launches == 6);
  tl_buffer *buffers[] = {a, b, bias, input, c};
  for (int i = 0; i < 5; ++i) {
    tl_buffer_release(buffers[i]);
  }
  tl_list_release(list);
}

static void park_and_fail(void) {
  tl_semaphore *start = NULL, *done = NULL;
  OK(tl_semaphore_create(device, GUARDED(tl_semaphore_options, .label = "start"), &start));
  OK(tl_semaphore_create(device, GUARDED(tl_semaphore_options, .initial_value = 5), &done));
  const tl_point points[] = {{start, 1}, {done, 6}};
  OK(tl_queue_submit(queue, GUARDED(tl_submission, .waits = &points[0], .wait_count = 1,
                                    .signals = &points[1], .signal_count = 1)));
  EXPECT(tl_semaphore_wait_any(guarded(points, sizeof points), 2, 0, NULL) == TL_TIMEOUT);
  char text[4096];
  OK(tl_dump_waits(text, sizeof text, NULL));
  EXPECT(strstr(text, "start") != NULL);

  struct pollfd ready = {.events = POLLIN};
  OK(tl_semaphore_open_fd(done, 6, &ready.fd));
  OK(tl_semaphore_signal(start, 1));
  EXPECT(poll(&ready, 1, -1) == 1 && close(ready.fd) == 0);
  OK(tl_semaphore_wait_all(points, 2, TL_FOREVER));
  OK(tl_semaphore_fail(done, TL_ABORTED, "the client left"));
  EXPECT(tl_semaphore_wait(done, 7, TL_FOREVER) == TL_ABORTED);
  tl_semaphore_release(start);
  tl_semaphore_release(done);
}

static void copy_between_kinds(void) {
  tl_memory_info *info = GUARDED(tl_memory_info, .reason = NULL);
  OK(tl_device_query_memory(device, TL_MEMORY_PINNED_HOST, TL_USAGE_MAP, info));
  EXPECT(info->properties & TL_PROPERTY_HOST_VISIBLE);

  static char host[] = "ab.cd.ef.";
  tl_pool *pinned = NULL;
  tl_buffer *source = NULL, *view = NULL;
  OK(tl_pool_create(device, GUARDED(tl_pool_options, .kind = TL_MEMORY_PINNED_HOST), &pinned));
  OK(tl_buffer_import(
      device, GUARDED(tl_import, .kind = TL_MEMORY_IMPORTED_HOST, .pointer = host, .size = 9),
      &source));
  tl_buffer *target = new_buffer(pinned, 8);
  OK(tl_buffer_view(target, 1, 6, &view));
  tl_list *list = new_list();
  OK(tl_list_fill(list, target, 0, 8, "-", 1));
  OK(tl_list_copy_rows(list, view, 0, source, 0,
                       GUARDED(tl_rows, .width = 2, .rows = 3, .source_pitch = 3)));
  run(list);
  void *mapped = NULL;
  OK(tl_buffer_map(target, &mapped));
  EXPECT(memcmp(mapped, "-abcdef-", 8) == 0);
  tl_list_release(list);
  tl_buffer_release(view);
  tl_buffer_release(target);
  tl_buffer_release(source);
  tl_pool_release(pinned);
}

static void grow_and_sleep(void) {
  tl_pool *pool = NULL;
  tl_buffer *cache = NULL;
  OK(tl_pool_create(device,
                    GUARDED(tl_pool_options, .budget_bytes = 16 * MIB, .flags = TL_POOL_ELASTIC,
                            .page_bytes = 2 * MIB),
                    &pool));
  OK(tl_queue_reserve(queue, pool, 64 * MIB, &cache));
  OK(tl_queue_resize(queue, cache, MIB));
  EXPECT(tl_buffer_current_size(cache) == MIB);
  EXPECT(tl_queue_resize(queue, cache, 32 * MIB) == TL_OUT_OF_MEMORY);
  OK(tl_pool_sleep(pool, TL_SLEEP_KEEP));
  tl_pool_stats *stats = GUARDED(tl_pool_stats, .asleep = 0);
  OK(tl_pool_get_stats(pool, stats));
  EXPECT(stats->asleep == 1 && stats->reserved_bytes == 0 && stats->budget_bytes == 16 * MIB);
  OK(tl_pool_wake(pool));
  OK(tl_queue_free(queue, cache));
  OK(tl_pool_trim(pool, 0, NULL));
  tl_buffer_release(cache);
  tl_pool_release(pool);
}

static void store_twin(const tl_twin_call *call) {
  uint32_t *target = tl_twin_touch(call, *(const uint64_t *)call->arguments[0], 4, TL_WRITE);
  EXPECT(target != NULL && call->grid[0] == 3 && call->block[0] == 32);
  *target = *(const uint32_t *)call->arguments[1];
}

static tl_status note_address(const tl_native_call *call) {
  *(uint64_t *)call->user_data = call->addresses[0];
  return TL_OK;
}

static void call_own_code(void) {
  static const char ptx[] =
      ".version 6.0\n.target sm_50\n.address_size 64\n"
      ".visible .entry store(.param .u64 target, .param .u32 value) { ret; }\n";
  tl_executable *executable = NULL;
  tl_kernel *kernel = NULL;
  OK(tl_executable_load(device, ptx, sizeof ptx - 1, &executable));
  OK(tl_executable_get_kernel(executable, "store", GUARDED(tl_kernel_options, .twin = store_twin),
                              &kernel));
  const uint32_t sent = 42;
  uint32_t received = 0;
  uint64_t noted = 0, address = 1;
  tl_buffer *buffer = new_buffer(NULL, 4);
  const tl_argument arguments[] = {tl_argument_buffer(buffer, TL_WRITE),
                                   tl_argument_value(&sent, sizeof sent)};
  const tl_range range = {buffer, 0, TL_TO_END, TL_READ};
  tl_list *list = new_list();
  OK(tl_list_dispatch(
      list, GUARDED(tl_dispatch, .kernel = kernel, .grid = {3}, .block = {32},
                    .arguments = guarded(arguments, sizeof arguments), .argument_count = 2)));
  OK(tl_list_native(list, GUARDED(tl_native, .function = note_address, .user_data = &noted,
                                  .ranges = guarded(&range, sizeof range), .range_count = 1)));
  OK(tl_list_download(list, &received, buffer, 0, sizeof received));
  run(list);
  OK(tl_buffer_address(buffer, &address));
  EXPECT(received == sent && noted == address);

  tl_queue *wrapped = NULL;
  OK(tl_queue_wrap(device, tl_queue_native_stream(queue), GUARDED(tl_queue_options, .flags = 0),
                   &wrapped));
  tl_queue_release(wrapped);
  tl_list_release(list);
  tl_buffer_release(buffer);
  tl_executable_release(executable);
}

static void close_device(void) {
  tl_emulator_ledger *ledger = GUARDED(tl_emulator_ledger, .streams = 0);
  OK(tl_emulator_get_ledger(0, ledger));
  EXPECT(ledger->streams > 0);
  tl_buffer *kept = new_buffer(NULL, 256);
  OK(tl_buffer_set_label(kept, "kept"));
  tl_queue_release(queue);
  tl_device_close(device);
  tl_buffer_release(kept);
  EXPECT(leaks == 1 && tl_emulator_finding_count() == 0);
}

int main(void) {
  open_device();
  multiply();
  park_and_fail();
  copy_between_kinds();
  grow_and_sleep();
  call_own_code();
  close_device();
  return 0;
}
