#include "examples/gpt2/options.h"

#include <ctype.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "examples/gpt2/errors.h"

static const char kHelp[] =
    "usage: gpt2 [OPTION...] FOLDER TOKEN...\n"
    "Continues a prompt of token ids greedily, and prints each new id on a line as it comes.\n"
    "FOLDER holds a Hugging Face GPT-2 checkpoint: config.json and model.safetensors.\n"
    "  --tokens N     how many to generate (default 32)\n"
    "  --stop ID      end early, after this token\n"
    "  --type TYPE    f32 (default) or bf16\n"
    "  --driver NAME  cuda or emulator (default: TIDELINE_DRIVER, or else cuda)\n"
    "  --legacy-sync  finish each submission inside the call that makes it\n"
    "  --no-pools     take memory from cuMemAlloc\n"
    "  --fixed-cache  allocate the whole KV cache at the start, instead of growing it\n"
    "  --logits FILE  write the logits that chose each token, as raw f32\n"
    "  --stats        print speed and memory on standard error\n"
    "  --help         print this\n";

static const struct option kOptions[] = {{"tokens", required_argument, NULL, 'n'},
                                         {"stop", required_argument, NULL, 'e'},
                                         {"type", required_argument, NULL, 't'},
                                         {"driver", required_argument, NULL, 'd'},
                                         {"legacy-sync", no_argument, NULL, 'y'},
                                         {"no-pools", no_argument, NULL, 'p'},
                                         {"logits", required_argument, NULL, 'l'},
                                         {"stats", no_argument, NULL, 's'},
                                         {"fixed-cache", no_argument, NULL, 'f'},
                                         {"help", no_argument, NULL, 'h'},
                                         {0}};

static bool parse_number(const char *what, const char *text, uint32_t least, uint32_t *out_number) {
  char *end;
  const unsigned long long number = strtoull(text, &end, 10);
  *out_number = (uint32_t)number;
  return (isdigit((unsigned char)*text) && !*end && number >= least && number <= INT32_MAX) ||
         FAIL("%s must be a whole number from %u to %d, not '%s'", what, least, INT32_MAX, text);
}

static bool is_either(const char *what, const char *text, const char *one, const char *other) {
  return strcmp(text, one) == 0 || strcmp(text, other) == 0 ||
         FAIL("%s must be %s or %s, not '%s'", what, one, other, text);
}

// `word` is the argument that getopt read last.
static bool apply(int option, const char *word, gpt2_options *options) {
  switch (option) {
    case 'n':
      return parse_number("--tokens", optarg, 1, &options->count);
    case 'e':
      return parse_number("--stop", optarg, 0, &options->stop);
    case 't':
      options->type = strcmp(optarg, "bf16") == 0 ? TL_BF16 : TL_F32;
      return is_either("--type", optarg, "f32", "bf16");
    case 'd':
      options->device.driver = strcmp(optarg, "cuda") == 0 ? TL_DRIVER_CUDA : TL_DRIVER_EMULATOR;
      return is_either("--driver", optarg, "cuda", "emulator");
    case 'y':
      options->device.flags |= TL_DEVICE_LEGACY_SYNC;
      return true;
    case 'p':
      options->device.flags |= TL_DEVICE_NO_POOLS;
      return true;
    case 'f':
      options->fixed_cache = true;
      return true;
    case 'l':
      options->logits_path = optarg;
      return true;
    case 's':
      options->stats = true;
      return true;
    case ':':
      return FAIL("%s needs a value", word);
    default:
      return optopt && strncmp(word, "--", 2) != 0 ? FAIL("unknown option -%c; see --help", optopt)
                                                   : FAIL("bad option %s; see --help", word);
  }
}

bool options_parse(int argc, char **argv, gpt2_options *out_options) {
  gpt2_options *options = out_options;
  *options =
      (gpt2_options){.count = 32, .stop = UINT32_MAX, .device.struct_size = sizeof options->device};
  for (int option; (option = getopt_long(argc, argv, ":h", kOptions, NULL)) != -1;) {
    if (option == 'h') {
      fputs(kHelp, stdout);
      options->help = true;
      return true;
    }
    if (!apply(option, argv[optind - 1], options)) {
      return false;
    }
  }
  if (argc - optind < 2) {
    return FAIL("give a checkpoint folder and at least one token id; see --help");
  }
  options->folder = argv[optind++];
  options->prompt = calloc(argc - optind, sizeof *options->prompt);
  bool parsed = allocated(options->prompt);
  while (parsed && optind < argc) {
    parsed =
        parse_number("a token id", argv[optind++], 0, &options->prompt[options->prompt_length++]);
  }
  return parsed;
}

static bool is_token(uint32_t token, const gpt2_config *config) {
  return token < config->vocabulary ||
         FAIL("token id %u is out of range: vocab_size is %u", token, config->vocabulary);
}

bool options_fit(const gpt2_options *options, const gpt2_config *config) {
  const uint32_t length = options->prompt_length;
  for (uint32_t i = 0; i < length; i++) {
    if (!is_token(options->prompt[i], config)) {
      return false;
    }
  }
  if (length > config->positions) {
    return FAIL("the prompt has %u tokens, but n_positions is %u", length, config->positions);
  }
  const uint32_t room = config->positions - length + 1;
  if (options->count > room) {
    return FAIL("--tokens is %u, but n_positions (%u) leaves room for %u after a prompt of %u",
                options->count, config->positions, room, length);
  }
  return options->stop == UINT32_MAX || is_token(options->stop, config);
}
