#include "pool/core/kind.h"

#include <inttypes.h>

enum { EVERY_USAGE = TL_USAGE_TRANSFER | TL_USAGE_DISPATCH | TL_USAGE_MAP };

uint8_t tl_kind_traits(const tl_capabilities *caps, tl_memory_kind kind) {
  const uint8_t pinned = TL_TRAIT_HOST_VISIBLE | TL_TRAIT_HOST_RESIDENT;
  switch (kind) {
    case TL_MEMORY_HOST_SHARED:
      return TL_TRAIT_AUTO_PREFETCH |
             (caps->concurrent_managed_access ? TL_TRAIT_HOST_VISIBLE | TL_TRAIT_MANAGED : pinned);
    case TL_MEMORY_PINNED_HOST:
      return pinned;
    case TL_MEMORY_IMPORTED_HOST:
      return TL_TRAIT_IMPORTED | pinned;
    case TL_MEMORY_IMPORTED_DEVICE:
      return TL_TRAIT_IMPORTED;
    default:
      return 0;
  }
}

static uint32_t properties_of(uint8_t traits) {
  return TL_PROPERTY_DEVICE_VISIBLE |
         (traits & TL_TRAIT_HOST_RESIDENT ? TL_PROPERTY_HOST_LOCAL : TL_PROPERTY_DEVICE_LOCAL) |
         (traits & TL_TRAIT_HOST_VISIBLE ? TL_PROPERTY_HOST_VISIBLE : 0) |
         (traits & TL_TRAIT_MANAGED ? TL_PROPERTY_MANAGED : 0);
}

static bool is_missing(const tl_capabilities *caps, tl_memory_kind kind) {
  return kind == TL_MEMORY_IMPORTED_HOST && !caps->host_registration;
}

static uint32_t compatibility_of(const tl_capabilities *caps, tl_memory_kind kind, uint32_t usage) {
  const uint8_t traits = tl_kind_traits(caps, kind);
  const bool visible = traits & TL_TRAIT_HOST_VISIBLE;
  if (is_missing(caps, kind) || ((usage & TL_USAGE_MAP) && !visible)) {
    return 0;
  }
  const bool transfer = !usage || (usage & TL_USAGE_TRANSFER);
  const bool dispatch = !usage || (usage & TL_USAGE_DISPATCH);
  return (traits & TL_TRAIT_IMPORTED ? TL_COMPATIBLE_IMPORT : TL_COMPATIBLE_ALLOCATE) |
         TL_COMPATIBLE_EXPORT_DEVICE | (visible ? TL_COMPATIBLE_EXPORT_HOST : 0) |
         (transfer ? TL_COMPATIBLE_TRANSFER : 0) | (dispatch ? TL_COMPATIBLE_DISPATCH : 0) |
         (dispatch && (traits & TL_TRAIT_HOST_RESIDENT) ? TL_COMPATIBLE_LOW_PERFORMANCE : 0);
}

static const char *reason_of(const tl_capabilities *caps, tl_memory_kind kind) {
  static const char *const reasons[] = {
      [TL_MEMORY_DEVICE] = "the device's own memory",
      [TL_MEMORY_HOST_SHARED] = "managed memory: the device has concurrent managed access",
      [TL_MEMORY_PINNED_HOST] = "mapped pinned memory",
      [TL_MEMORY_IMPORTED_HOST] = "the caller's host memory, pinned and mapped",
      [TL_MEMORY_IMPORTED_DEVICE] = "the caller's device memory",
  };
  if (kind == TL_MEMORY_HOST_SHARED && !caps->concurrent_managed_access) {
    return "mapped pinned memory stands in: the device has no concurrent managed access";
  }
  return is_missing(caps, kind) ? "none: the device cannot register host memory" : reasons[kind];
}

tl_status tl_kind_query(const tl_capabilities *caps, tl_memory_kind kind, uint32_t usage,
                        tl_memory_info *out_info) {
  if ((unsigned)kind > TL_MEMORY_IMPORTED_DEVICE) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "kind is %d, which is not a tl_memory_kind", (int)kind);
  }
  if (usage & ~(uint32_t)EVERY_USAGE) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "unknown usage flags 0x%" PRIx32,
                   usage & ~(uint32_t)EVERY_USAGE);
  }
  *out_info = (tl_memory_info){.properties = properties_of(tl_kind_traits(caps, kind)),
                               .compatibility = compatibility_of(caps, kind, usage),
                               .reason = reason_of(caps, kind)};
  return TL_OK;
}

typedef struct flags_text {
  char text[TL_FLAGS_TEXT_SIZE];
} flags_text;

static flags_text text_of(tl_flag_set set, uint32_t value) {
  flags_text named = {{0}};
  (void)tl_flags_format(set, value, sizeof named.text, named.text);
  return named;
}

tl_status tl_kind_refuse(const char *call, const tl_capabilities *caps, tl_memory_kind kind,
                         uint32_t usage, uint32_t needed) {
  return TL_FAIL(TL_UNSUPPORTED,
                 "%s: kind '%s' with usage '%s' does not allow '%s'; the kind allows '%s' (%s)",
                 call, text_of(TL_FLAGS_KIND, kind).text, text_of(TL_FLAGS_USAGE, usage).text,
                 text_of(TL_FLAGS_COMPATIBILITY, needed).text,
                 text_of(TL_FLAGS_COMPATIBILITY, compatibility_of(caps, kind, 0)).text,
                 reason_of(caps, kind));
}

tl_status tl_kind_require(const char *call, const tl_capabilities *caps, tl_memory_kind kind,
                          uint32_t usage, uint32_t needed) {
  tl_memory_info info;
  TL_TRY(tl_kind_query(caps, kind, usage, &info));
  return info.compatibility & needed ? TL_OK : tl_kind_refuse(call, caps, kind, usage, needed);
}
