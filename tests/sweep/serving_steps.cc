// Steps with routing on the device, narrow weights, the caller's capture and admission control.
#include "tests/support/elastic.h"
#include "tests/support/reference.h"
#include "tests/sweep/steps.h"

namespace tl::test {
namespace {

constexpr uint64_t kSide = 8, kMatrix = kSide * kSide * sizeof(float);

Bytes Floats(float value) { return Repeated(TL_F32, kSide * kSide, value); }

void FillBits(Trial &t, tl_list *list, tl_buffer *target, uint32_t bits) {
  TRY(t, tl_list_fill(list, target, 0, tl_buffer_size(target), &bits, sizeof bits));
}

// Every token chooses the only expert, whose weights are all 1, so the output is all 64.
void RecordLayer(Trial &t, tl_list *list, tl_buffer *ones, tl_buffer *ids, tl_buffer *output,
                 tl_type type = TL_F32, uint64_t tokens = kSide) {
  tl_experts layer = tl_experts_make(type, tokens, kSide, kSide, 1, 1);
  layer.gate.gating = TL_UNGATED;
  layer.activation = TL_ACTIVATION_NONE;
  layer.input.buffer = layer.weights.buffer = layer.up.buffer = layer.down.buffer = ones;
  layer.ids.buffer = ids;
  layer.output.buffer = output;
  layer.weights.type = type;
  layer.output.type = TL_F32;
  FillBits(t, list, ones, type == TL_F32 ? 0x3f800000 : 0x3f803f80);
  FillBits(t, list, ids, 0);
  TRY(t, tl_list_experts(list, &layer));
}

}  // namespace

void RoutedOnTheDevice(Trial &t) {
  const Buffer ones = t.Alloc(t.q1, kMatrix), ids = t.Alloc(t.q1, kMatrix);
  const Buffer output = t.Alloc(t.q1, kMatrix), grouped = t.Alloc(t.q1, kMatrix);
  const auto list = t.NewList();
  RecordLayer(t, list, ones, ids, output);
  FillBits(t, list, ids, kSide);
  tl_matmul matmul = tl_matmul_make(TL_F32, kSide, kSide, kSide, output, ones, grouped);
  matmul.groups = {ids, 0, 1, 0};
  TRY(t, tl_list_matmul(list, &matmul));
  const Buffer row = t.Alloc(t.q1, kSide * sizeof(float));
  RecordLayer(t, list, ones, ids, row, TL_BF16, 1);
  TRY(t, tl_queue_prepare(t.q1, list));
  t.Submit(t.q1, list);
  t.Expect(t.q1, {}, grouped, Floats(512));
  t.Expect(t.q1, {}, row, Repeated(TL_F32, kSide, 64));
}

void NarrowWeights(Trial &t) {
  const Buffer ones = t.Alloc(t.q1, 2 * kMatrix), result = t.Alloc(t.q1, kMatrix);
  const auto list = t.NewList();
  const Buffer codes = t.Alloc(list, 2 * kSide * kSide), packed = t.Alloc(list, 8 * kKiB);
  const tl_scales one = {ones, 0, TL_SCALE_TENSOR, 0};
  const tl_matrix narrow = {codes, 0, 0, 0, TL_F8, TL_ROW_MAJOR};
  const tl_quantize quantize = {
      sizeof quantize, kSide, 2 * kSide, {ones, 0, 0, 0, TL_F32, TL_ROW_MAJOR}, narrow, one};
  const tl_pack pack = {sizeof pack,
                        {TL_WEIGHTS_FP8, TL_F8, 0, 0},
                        kSide,
                        2 * kSide,
                        1,
                        TL_CHECKPOINT_FP8,
                        TL_F32,
                        {codes, 0, 2 * kSide * kSide},
                        {ones, 0, 4},
                        {},
                        nullptr,
                        packed,
                        0};
  tl_matmul matmul = tl_matmul_make(TL_F32, kSide, kSide, 2 * kSide, codes, packed, result);
  matmul.a = narrow;
  matmul.packing = pack.packing;
  matmul.a_scales = one;
  t.Fill(list, ones, 1);
  TRY(t, tl_list_quantize(list, &quantize));
  TRY(t, tl_list_pack(list, &pack));
  TRY(t, tl_list_matmul(list, &matmul));
  t.Submit(t.q1, list);
  t.Expect(t.q1, {}, result, Floats(16));
}

void InTheCallersCapture(Trial &t) {
  void *stream = tl_queue_native_stream(t.q2);
  Queue wrapped;
  TRY(t, tl_queue_wrap(t.device, stream, nullptr, wrapped.out()));
  const Buffer output = t.Alloc(t.q1, kMatrix);
  Handle<tl_emulator_graph, tl_emulator_release_graph> graph;
  TRY(t, tl_emulator_capture_stream(stream, true));
  try {
    const Buffer ones = t.Alloc(wrapped, kMatrix), ids = t.Alloc(wrapped, kMatrix);
    const auto list = t.NewList();
    RecordLayer(t, list, ones, ids, output);
    t.Submit(wrapped, list);
  } catch (const Trial::Refused &) {
    (void)tl_emulator_capture_stream(stream, false);
    throw;
  }
  TRY(t, tl_emulator_end_capture(stream, graph.out()));
  TRY(t, tl_emulator_launch_graph(graph, stream));
  t.Expect(t.q2, {}, output, Floats(64));
}

void AdmitAndCancel(Trial &t) {
  tl_semaphore *gate = t.NewSemaphore(), *request = t.NewSemaphore();
  const tl_pool_options options = ElasticOptions(2);
  Pool pool;
  Buffer admitted, cache;
  TRY(t, tl_pool_create(t.device, &options, pool.out()));
  TRY(t, tl_queue_reserve(t.q1, pool, kPage, cache.out()));
  t.Submit(t.q1, nullptr, {{gate, 1}}, {{request, 1}});
  TRY(t, tl_queue_alloc_now(t.q1, nullptr, kMatrix, admitted.out()));
  TRY(t, tl_queue_grow_now(t.q1, cache, kMatrix));
  const auto list = t.NewList();
  t.Fill(list, admitted, 3);
  t.Submit(t.q1, list);
  t.Expect(t.q1, {}, admitted, Floats(3));
  // A lost device has failed the request already.
  if (tl_queue_cancel(t.q1, {request, 1}) != TL_OK) {
    TRY(t, tl_semaphore_wait(request, 1, 0));
  }
  TRY(t, tl_pool_set_budget(pool, kPage));
  TRY(t, tl_pool_reset_peaks(pool));
}

}  // namespace tl::test
