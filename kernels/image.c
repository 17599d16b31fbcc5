#include "kernels/image.h"

#include <elf.h>
#include <string.h>

#include "base/alloc.h"

typedef struct fatbin_header {
  uint32_t magic;
  uint16_t version, header_bytes;
  uint64_t body_bytes;
} fatbin_header;

static const uint32_t kFatbinMagic = 0xBA55ED50;

static bool lies_within(uint64_t offset, uint64_t bytes, size_t size) {
  return offset <= size && bytes <= size - offset;
}

static bool is_whole_cubin(const char *image, size_t size) {
  const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
  if (size < sizeof *header || header->e_shentsize != sizeof(Elf64_Shdr) ||
      !lies_within(header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr), size) ||
      !lies_within(header->e_phoff, (uint64_t)header->e_phnum * header->e_phentsize, size)) {
    return false;
  }
  for (size_t i = 0; i < header->e_shnum; ++i) {
    Elf64_Shdr section;
    memcpy(&section, image + header->e_shoff + i * sizeof section, sizeof section);
    // The GPU's own kinds of section include some that take no room in the file.
    const bool in_file = section.sh_type != SHT_NOBITS && section.sh_type < SHT_LOPROC;
    if (in_file && !lies_within(section.sh_offset, section.sh_size, size)) {
      return false;
    }
  }
  return true;
}

static bool is_whole_fatbin(const char *image, size_t size) {
  const fatbin_header *header = (const fatbin_header *)image;
  return size >= sizeof *header && lies_within(header->header_bytes, header->body_bytes, size);
}

// `image` is aligned, and ends with a zero beyond its size.
static tl_status check_whole(const char *image, size_t size) {
  const bool cubin = size >= SELFMAG && memcmp(image, ELFMAG, SELFMAG) == 0;
  const bool fatbin =
      size >= sizeof kFatbinMagic && memcmp(image, &kFatbinMagic, sizeof kFatbinMagic) == 0;
  if (cubin ? !is_whole_cubin(image, size) : fatbin && !is_whole_fatbin(image, size)) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "load: the %s of %zu bytes is cut short or damaged",
                   cubin ? "cubin" : "fatbin", size);
  }
  // Other binary formats hold pointers or sizes that the driver would follow.
  for (size_t at = strlen(image); !cubin && !fatbin && at < size; ++at) {
    if (image[at]) {
      return TL_FAIL(TL_INVALID_ARGUMENT, "load: the image is not PTX, a cubin or a fatbin");
    }
  }
  return TL_OK;
}

static tl_status classify(CUresult result, tl_status otherwise) {
  switch (result) {
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
      return TL_UNSUPPORTED;
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_INVALID_SOURCE:
      return TL_INVALID_ARGUMENT;
    default:
      return otherwise;
  }
}

static tl_status load_logged(tl_context *context, const char *image, CUmodule *out_module) {
  char log[TL_MESSAGE_SIZE] = "";
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log, (void *)(sizeof log - 1)};
  CUmodule module = NULL;
  const CUresult result = context->driver->module_load_data(&module, image, 2, options, values);
  const tl_status status = tl_context_result(context, result, tl_driver_names.module_load_data);
  if (status != TL_OK) {
    return TL_FAIL(classify(result, status), "%s%s%s", tl_last_error(), log[0] ? ": " : "", log);
  }
  *out_module = module;
  return TL_OK;
}

tl_status tl_image_load(tl_context *context, const void *image, size_t size, CUmodule *out_module) {
  if (size == 0 || size > PTRDIFF_MAX - 1) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "load: an image cannot have %zu bytes", size);
  }
  char *copy = tl_malloc(size + 1);
  if (!copy) {
    return TL_NO_HOST_MEMORY("an image");
  }
  memcpy(copy, image, size);
  copy[size] = '\0';
  tl_status status = check_whole(copy, size);
  status = status == TL_OK ? load_logged(context, copy, out_module) : status;
  tl_free(copy);
  return status;
}
