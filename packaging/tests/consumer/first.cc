// examples/first.c as C++ would have it, and a check that the library matches its headers.
#include <tideline/tideline.h>

#include <array>
#include <cstdlib>
#include <iostream>
#include <memory>

namespace {

void Check(tl_status status) {
  if (status != TL_OK) {
    std::cerr << tl_last_error() << '\n';
    std::exit(1);
  }
}

template <typename Object>
using Owner = std::unique_ptr<Object, void (*)(Object *)>;

template <typename Object, typename Create, typename... Arguments>
Owner<Object> Make(void (*release)(Object *), Create create, Arguments... arguments) {
  Object *object = nullptr;
  Check(create(arguments..., &object));
  return {object, release};
}

}  // namespace

int main() {
  static_assert(TL_VERSION > TL_MAKE_VERSION(0, 0, 999));
  if (tl_version() != TL_VERSION) {
    std::cerr << "the library is version " << tl_version_string() << ", unlike its headers\n";
    return 1;
  }
  const std::array<float, 6> a_host{1, 2, 3, 4, 5, 6}, b_host{1, 0, 0, 1, 1, 1};
  std::array<float, 4> c_host{};
  const auto device = Make(tl_device_close, tl_device_open, nullptr);
  const auto queue = Make(tl_queue_release, tl_queue_create, device.get(), nullptr);
  const auto list = Make(tl_list_release, tl_list_create, device.get());
  const auto a = Make(tl_buffer_release, tl_list_alloc, list.get(), nullptr, sizeof a_host);
  const auto b = Make(tl_buffer_release, tl_list_alloc, list.get(), nullptr, sizeof b_host);
  const auto c = Make(tl_buffer_release, tl_list_alloc, list.get(), nullptr, sizeof c_host);
  const tl_matmul matmul = tl_matmul_make(TL_F32, 2, 2, 3, a.get(), b.get(), c.get());
  Check(tl_list_upload(list.get(), a.get(), 0, a_host.data(), sizeof a_host));
  Check(tl_list_upload(list.get(), b.get(), 0, b_host.data(), sizeof b_host));
  Check(tl_list_matmul(list.get(), &matmul));
  Check(tl_list_download(list.get(), c_host.data(), c.get(), 0, sizeof c_host));
  tl_submission submission{};
  submission.struct_size = sizeof submission;
  submission.list = list.get();
  Check(tl_queue_submit(queue.get(), &submission));
  Check(tl_queue_finish(queue.get(), TL_FOREVER));
  std::cout << c_host[0] << ' ' << c_host[1] << '\n' << c_host[2] << ' ' << c_host[3] << '\n';
}
