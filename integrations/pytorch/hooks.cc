// The hooks that can fail. PyTorch does not check an allocator's result, and would make a tensor of
// NULL, so the only way to report an error is to throw. That is all that needs C++.
#include <cxxabi.h>
#include <dlfcn.h>

#include <stdexcept>
#include <string>

#include "integrations/pytorch/allocator.h"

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

void tl_torch_set_memory_fraction(double /*fraction*/, int /*device*/) {
  throw std::runtime_error(
      "Tideline does not support set_per_process_memory_fraction; call enable(budget_bytes=...)");
}
