#include "driver/image.h"

#include <elf.h>
#include <string.h>

#include "base/alloc.h"

typedef struct fatbin_header {
  uint32_t magic;
  uint16_t version, header_bytes;
  uint64_t body_bytes;
} fatbin_header;

// The body of a fatbin is a sequence of these, each followed by its code.
typedef struct fatbin_entry {
  uint16_t kind, version;
  uint32_t header_bytes;
  uint64_t code_bytes;
} fatbin_entry;

static const uint32_t kFatbinMagic = 0xBA55ED50;

static bool lies_within(uint64_t offset, uint64_t bytes, size_t size) {
  return offset <= size && bytes <= size - offset;
}

static Elf64_Shdr section_at(const char *image, size_t index) {
  Elf64_Shdr section;
  memcpy(&section, image + ((const Elf64_Ehdr *)image)->e_shoff + index * sizeof section,
         sizeof section);
  return section;
}

static bool is_whole_cubin(const char *image, size_t size) {
  const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
  if (size < sizeof *header || header->e_shentsize != sizeof(Elf64_Shdr) ||
      !lies_within(header->e_shoff, sizeof(Elf64_Shdr), size) ||
      !lies_within(header->e_phoff, (uint64_t)header->e_phnum * header->e_phentsize, size)) {
    return false;
  }
  // Numbers that are too large for the header stand in the first section.
  const Elf64_Shdr first = section_at(image, 0);
  const uint64_t count = header->e_shnum ? header->e_shnum : first.sh_size;
  const uint64_t names = header->e_shstrndx == SHN_XINDEX ? first.sh_link : header->e_shstrndx;
  if (count > (size - header->e_shoff) / sizeof first || names >= count) {
    return false;
  }
  for (size_t i = 1; i < count; ++i) {
    const Elf64_Shdr section = section_at(image, i);
    // The GPU's later kinds of section include some that take no room in the file.
    const bool in_file = section.sh_type != SHT_NOBITS && section.sh_type <= SHT_LOPROC;
    if (((in_file || i == names) && !lies_within(section.sh_offset, section.sh_size, size)) ||
        section.sh_name >= section_at(image, names).sh_size) {
      return false;
    }
  }
  return true;
}

static bool is_whole_fatbin(const char *image, size_t size) {
  const fatbin_header *header = (const fatbin_header *)image;
  if (size < sizeof *header || header->header_bytes < sizeof *header ||
      !lies_within(header->header_bytes, header->body_bytes, size)) {
    return false;
  }
  // The layout of any later version is for the driver to know.
  const size_t end = header->version == 1 ? header->header_bytes + header->body_bytes : 0;
  fatbin_entry entry;
  for (size_t at = header->header_bytes; at < end; at += entry.header_bytes + entry.code_bytes) {
    if (!lies_within(at, sizeof entry, end)) {
      return false;
    }
    memcpy(&entry, image + at, sizeof entry);
    if (entry.header_bytes < sizeof entry ||
        !lies_within(at + entry.header_bytes, entry.code_bytes, end)) {
      return false;
    }
  }
  return true;
}

// Other binary formats hold pointers or sizes that the driver would follow, and it knows them by
// their first word. Zeros may come only at the end.
static bool is_text(const char *image, size_t size) {
  for (size_t at = 0; at < sizeof(uint32_t) && image[at]; ++at) {
    if ((image[at] < ' ' || image[at] > '~') && !strchr("\t\n\v\f\r", image[at])) {
      return false;
    }
  }
  size_t at = strlen(image);
  while (at < size && !image[at]) {
    ++at;
  }
  return at == size;
}

// `image` is aligned, and has a word of zeros beyond its size.
static tl_status check_whole(const char *image, size_t size) {
  const bool cubin = memcmp(image, ELFMAG, SELFMAG) == 0;
  const bool fatbin = memcmp(image, &kFatbinMagic, sizeof kFatbinMagic) == 0;
  if (cubin ? !is_whole_cubin(image, size) : fatbin && !is_whole_fatbin(image, size)) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "load: the %s of %zu bytes is cut short or damaged",
                   cubin ? "cubin" : "fatbin", size);
  }
  return cubin || fatbin || is_text(image, size)
             ? TL_OK
             : TL_FAIL(TL_INVALID_ARGUMENT, "load: the image is not PTX, a cubin or a fatbin");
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
  if (size == 0 || size > PTRDIFF_MAX - sizeof(uint64_t)) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "load: an image cannot have %zu bytes", size);
  }
  char *copy = tl_malloc(size + sizeof(uint64_t));
  if (!copy) {
    return TL_NO_HOST_MEMORY("an image");
  }
  memcpy(copy, image, size);
  memset(copy + size, 0, sizeof(uint64_t));
  tl_status status = check_whole(copy, size);
  status = status == TL_OK ? load_logged(context, copy, out_module) : status;
  tl_free(copy);
  return status;
}
