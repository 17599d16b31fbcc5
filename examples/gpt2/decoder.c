#include "examples/gpt2/decoder.h"

#include <math.h>
#include <stdlib.h>

#include "examples/gpt2/errors.h"

// The last kernel of a step writes here. A download would do too, but could not be in the graph.
static bool create_picks(gpt2_decoder *decoder, tl_device *device, uint64_t length) {
  const tl_pool_options options = {sizeof options, "picks", .kind = TL_MEMORY_PINNED_HOST};
  tl_pool *pool = NULL;
  void *mapped = NULL;
  const bool created = ok(tl_pool_create(device, &options, &pool)) &&
                       ok(tl_queue_alloc(decoder->queue, pool, length * sizeof(gpt2_choice),
                                         &decoder->state.picks)) &&
                       ok(tl_buffer_map(decoder->state.picks, &mapped));
  tl_pool_release(pool);
  decoder->picks = mapped;
  return created;
}

static bool create_state(gpt2_decoder *decoder, tl_device *device, const gpt2_weights *weights) {
  tl_queue *queue = decoder->queue;
  gpt2_state *state = &decoder->state;
  const uint64_t length = decoder->request.prompt_length + decoder->request.count;
  const uint64_t logits_size = weights->config.vocabulary * sizeof(float);
  return ok(tl_queue_alloc(queue, NULL, sizeof(uint32_t), &state->position)) &&
         ok(tl_queue_alloc(queue, NULL, length * sizeof(uint32_t), &state->tokens)) &&
         ok(tl_queue_alloc(queue, NULL, logits_size, &state->logits)) &&
         create_picks(decoder, device, length) &&
         // The last token is never fed back, so it needs no position.
         cache_create(device, queue, step_cache_bytes(weights), length - 1,
                      decoder->request.fixed_cache, &state->cache) &&
         (!decoder->request.wants_logits || allocated(decoder->logits = malloc(logits_size)));
}

static bool record_step(gpt2_decoder *decoder, const gpt2_weights *weights, tl_list *list,
                        uint32_t rows) {
  tl_buffer *logits = decoder->state.logits;
  return step_record(list, &decoder->kernels, weights, &decoder->state, rows) &&
         (!decoder->logits ||
          ok(tl_list_download(list, decoder->logits, logits, 0, tl_buffer_size(logits))));
}

static bool record_prompt(gpt2_decoder *decoder) {
  const gpt2_request *request = &decoder->request;
  const uint32_t zero = 0;
  return ok(tl_list_upload(decoder->prefill, decoder->state.position, 0, &zero, sizeof zero)) &&
         ok(tl_list_upload(decoder->prefill, decoder->state.tokens, 0, request->prompt,
                           request->prompt_length * sizeof *request->prompt));
}

bool decoder_open(tl_device *device, tl_queue *queue, const gpt2_weights *weights,
                  const gpt2_request *request, gpt2_decoder *out_decoder) {
  gpt2_decoder *decoder = out_decoder;
  *decoder = (gpt2_decoder){.queue = queue, .request = *request};
  return step_load_kernels(device, &decoder->kernels) && create_state(decoder, device, weights) &&
         ok(tl_semaphore_create(device, NULL, &decoder->steps)) &&
         ok(tl_list_create(device, &decoder->prefill)) && record_prompt(decoder) &&
         record_step(decoder, weights, decoder->prefill, request->prompt_length) &&
         ok(tl_list_create(device, &decoder->decode)) &&
         record_step(decoder, weights, decoder->decode, 1);
}

void decoder_close(gpt2_decoder *decoder) {
  // After a failure, a download may still be writing the logits.
  if (decoder->logits) {
    (void)tl_queue_finish(decoder->queue, TL_FOREVER);
    free(decoder->logits);
  }
  tl_list_release(decoder->prefill);
  tl_list_release(decoder->decode);
  tl_semaphore_release(decoder->steps);
  tl_buffer_release(decoder->state.position);
  tl_buffer_release(decoder->state.tokens);
  tl_buffer_release(decoder->state.picks);
  cache_release(&decoder->state.cache);
  tl_buffer_release(decoder->state.logits);
  tl_executable_release(decoder->kernels.executable);
}

static bool submit_step(gpt2_decoder *decoder) {
  tl_list *list = decoder->submitted ? decoder->decode : decoder->prefill;
  const uint32_t positions = decoder->request.prompt_length + decoder->submitted;
  const tl_point done = {decoder->steps, ++decoder->submitted};
  const tl_submission step = {sizeof step, .list = list, .signals = &done, .signal_count = 1};
  return cache_grow(&decoder->state.cache, decoder->queue, positions) &&
         ok(tl_queue_submit(decoder->queue, &step));
}

bool decoder_take(gpt2_decoder *decoder, uint32_t *out_token) {
  // A step needs nothing from the host, so the next one is queued before this one is awaited, and
  // the GPU never idles. That would overwrite the logits, if they are wanted.
  const uint32_t wanted = decoder->taken + (decoder->logits ? 1 : 2);
  while (decoder->submitted < wanted && decoder->submitted < decoder->request.count) {
    if (!submit_step(decoder)) {
      return false;
    }
  }
  if (!ok(tl_semaphore_wait(decoder->steps, decoder->taken + 1, TL_FOREVER))) {
    return false;
  }
  const gpt2_choice pick = decoder->picks[decoder->request.prompt_length + decoder->taken++];
  *out_token = pick.token;
  return isfinite(pick.logit) || FAIL("the logits are not finite; the weights may be damaged");
}
