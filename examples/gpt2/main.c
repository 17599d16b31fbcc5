// GPT-2 text generation on Tideline's public headers. See docs/guide/gpt2.md, or --help.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "examples/gpt2/decoder.h"
#include "examples/gpt2/errors.h"
#include "examples/gpt2/options.h"
#include "examples/gpt2/stats.h"

static bool written(bool success, const char *where) {
  return success || FAIL("cannot write %s: %s", where, strerror(errno));
}

static bool print_tokens(const gpt2_options *options, tl_device *device,
                         const gpt2_weights *weights, gpt2_decoder *decoder, FILE *logits) {
  const size_t vocabulary = weights->config.vocabulary;
  gpt2_stats stats = stats_start();
  uint32_t token;
  do {
    if (!decoder_take(decoder, &token) || !stats_note(&stats, device, decoder) ||
        !written(printf("%u\n", token) > 0 && fflush(stdout) == 0, "the tokens")) {
      return false;
    }
    if (logits && fwrite(decoder->logits, sizeof(float), vocabulary, logits) != vocabulary) {
      return written(false, options->logits_path);
    }
  } while (decoder->taken < options->count && token != options->stop);
  return !options->stats || stats_print(&stats, device, weights, decoder);
}

static bool generate(const gpt2_options *options, tl_device *device, tl_queue *queue,
                     const gpt2_weights *weights) {
  const char *path = options->logits_path;
  const gpt2_request request = {options->prompt, options->prompt_length, options->count,
                                .wants_logits = path != NULL, .fixed_cache = options->fixed_cache};
  gpt2_decoder decoder;
  FILE *logits = NULL;
  bool done = decoder_open(device, queue, weights, &request, &decoder) &&
              (!path || written((logits = fopen(path, "wb")) != NULL, path)) &&
              print_tokens(options, device, weights, &decoder, logits);
  if (logits && fclose(logits) != 0 && done) {
    done = written(false, path);
  }
  decoder_close(&decoder);
  return done;
}

static bool run(const gpt2_options *options) {
  gpt2_config config;
  tl_device *device = NULL;
  tl_queue *queue = NULL;
  gpt2_weights weights = {0};
  const bool done =
      config_load(options->folder, &config) && options_fit(options, &config) &&
      ok(tl_device_open(&options->device, &device)) && ok(tl_queue_create(device, NULL, &queue)) &&
      weights_load(options->folder, &config, options->type, device, queue, &weights) &&
      generate(options, device, queue, &weights);
  weights_release(&weights);
  tl_queue_release(queue);
  tl_device_close(device);
  return done;
}

int main(int argc, char **argv) {
  gpt2_options options;
  int status = 2;
  if (options_parse(argc, argv, &options)) {
    status = options.help || run(&options) ? 0 : 1;
  }
  free(options.prompt);
  return status;
}
