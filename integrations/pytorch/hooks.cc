// The hooks that can fail. PyTorch does not check an allocator's result, and would make a tensor of
// NULL, so the only way to report an error is to throw.
#include <cxxabi.h>
#include <dlfcn.h>

#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

#include "integrations/pytorch/allocator.h"
#include "integrations/pytorch/mem_pools.h"

namespace {

// Throws c10::OutOfMemoryError, which Python sees as torch.OutOfMemoryError, and which PyTorch
// itself catches to try a convolution with less workspace. The class is found in the running
// process, so that one build serves any PyTorch. Returns if it is absent.
void ThrowTorchOutOfMemory(const char *message) {
  struct SourceLocation {
    const char *function, *file;
    uint32_t line;
  };
  using Constructor = void (*)(void *self, SourceLocation where, std::string text);
  static constexpr char kConstructor[] =
      "C1ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";
  constexpr size_t kRoom = 1024;  // A c10::Error takes under 200 bytes.

  void *c10 = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  if (!c10) {
    return;
  }
  auto *type = static_cast<std::type_info *>(dlsym(c10, "_ZTIN3c1016OutOfMemoryErrorE"));
  const auto constructor_of = [c10](const std::string &name) {
    const std::string symbol = "_ZN3c10" + std::to_string(name.size()) + name + kConstructor;
    return reinterpret_cast<Constructor>(dlsym(c10, symbol.c_str()));
  };
  // Where the class has no constructor of its own, it adds nothing to its base.
  Constructor construct = constructor_of("OutOfMemoryError");
  construct = construct ? construct : constructor_of("Error");
  dlclose(c10);
  if (type && construct) {
    void *error = abi::__cxa_allocate_exception(kRoom);
    construct(error, {"tl_torch_alloc", __FILE__, __LINE__}, message);
    abi::__cxa_throw(error, type,
                     [](void *thrown) { static_cast<std::exception *>(thrown)->~exception(); });
  }
}

void Check(tl_status status) {
  if (status == TL_OUT_OF_MEMORY) {
    ThrowTorchOutOfMemory(tl_torch_last_error());
  }
  if (status != TL_OK) {
    throw std::runtime_error(tl_torch_last_error());
  }
}

using Filter = std::function<bool(void *stream)>;

bool Accepts(void *filter, void *stream) noexcept {
  try {
    return (*static_cast<Filter *>(filter))(stream);
  } catch (const std::exception &) {
    return false;  // The alloc meets the same error of the stream, and reports it.
  }
}

// PyTorch may free a segment while another device is current, or none.
void WaitForDevice(int ordinal) {
  void *cuda = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (!cuda) {
    return;
  }
  const auto call = [cuda](const char *name, auto... arguments) {
    return reinterpret_cast<int (*)(decltype(arguments)...)>(dlsym(cuda, name))(arguments...) == 0;
  };
  int device = 0;
  void *context = nullptr;
  if (call("cuDeviceGet", &device, ordinal) && call("cuDevicePrimaryCtxRetain", &context, device)) {
    if (call("cuCtxPushCurrent_v2", context)) {
      call("cuCtxSynchronize");
      call("cuCtxPopCurrent_v2", &context);
    }
    call("cuDevicePrimaryCtxRelease_v2", device);
  }
  dlclose(cuda);
}

// With NULL, PyTorch empties its cache and tries again.
void *AllocInMemPool(int index, size_t size, int device) {
  void *pointer = nullptr;
  const tl_status status = tl_torch_mem_pool_try_alloc(index, size, device, &pointer);
  Check(status == TL_OUT_OF_MEMORY ? TL_OK : status);
  return pointer;
}

}  // namespace

void *tl_torch_alloc(size_t size, int device, void *stream) {
  void *pointer = nullptr;
  Check(tl_torch_try_alloc(size, device, stream, &pointer));
  return pointer;
}

void tl_torch_record_stream(void *pointer, void *stream) {
  Check(tl_torch_try_record_stream(pointer, stream));
}

void tl_torch_empty_cache(void) { Check(tl_torch_try_empty_cache()); }

void tl_torch_set_memory_fraction(double fraction, int device) {
  Check(tl_torch_try_set_memory_fraction(fraction, device));
}

TL_API void tl_torch_begin_graph_pool(int device, tl_torch_graph_pool id, Filter filter) {
  auto kept = std::make_unique<Filter>(std::move(filter));
  Check(tl_torch_try_begin_graph_pool(
      device, id, {Accepts, [](void *own) { delete static_cast<Filter *>(own); }, kept.get()}));
  (void)kept.release();
}  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): the capture owns it now.

// NOLINTBEGIN(bugprone-macro-parentheses): it defines a function.
#define MEM_POOL(index)                                                           \
  TL_API void *tl_torch_mem_pool_alloc_##index(size_t size, int device, void *) { \
    return AllocInMemPool(index, size, device);                                   \
  }
// NOLINTEND(bugprone-macro-parentheses)
#define FOUR_MEM_POOLS(a, b, c, d) MEM_POOL(a) MEM_POOL(b) MEM_POOL(c) MEM_POOL(d)

static_assert(TL_TORCH_MAX_MEM_POOLS == 32);
FOUR_MEM_POOLS(0, 1, 2, 3)
FOUR_MEM_POOLS(4, 5, 6, 7)
FOUR_MEM_POOLS(8, 9, 10, 11)
FOUR_MEM_POOLS(12, 13, 14, 15)
FOUR_MEM_POOLS(16, 17, 18, 19)
FOUR_MEM_POOLS(20, 21, 22, 23)
FOUR_MEM_POOLS(24, 25, 26, 27)
FOUR_MEM_POOLS(28, 29, 30, 31)

void tl_torch_mem_pool_free(void *pointer, size_t /*size*/, int device, void * /*stream*/) {
  WaitForDevice(device);
  tl_torch_mem_pool_release(pointer);
}
