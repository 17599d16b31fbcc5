// An expert layer's own kernels. Both compilers build this file.
#include "kernels/experts/combine.cuh"
#include "kernels/experts/route.cuh"
#include "kernels/experts/token.cuh"

constexpr uint32_t kTokenThreads = TL_TOKEN_MOST_WARPS * TL_EXPERTS_WARP;

extern "C" __global__ void __launch_bounds__(TL_ROUTE_MOST_THREADS)
    tl_route(const __grid_constant__ tl_route_parameter route) {
  launch_dependents();
  if (route.id_bytes == sizeof(uint64_t)) {
    routing::sort<uint64_t>(route);
  } else {
    routing::sort<uint32_t>(route);
  }
}

extern "C" __global__ void __launch_bounds__(TL_COMBINE_MOST_THREADS, 3)
    tl_combine(const __grid_constant__ tl_combine_parameter layer) {
  launch_dependents();
  switch (layer.type) {
    case TL_COMBINE_BF16:
      return combining::add_up<TL_COMBINE_BF16>(layer);
    case TL_COMBINE_F16:
      return combining::add_up<TL_COMBINE_F16>(layer);
    default:
      return combining::add_up<TL_COMBINE_F32>(layer);
  }
}

extern "C" __global__ void __launch_bounds__(kTokenThreads, 2)
    tl_token_up(const __grid_constant__ tl_token_parameter layer) {
  if (layer.type == TL_COMBINE_BF16) {
    token::project_up<TL_COMBINE_BF16>(layer);
  } else {
    token::project_up<TL_COMBINE_F16>(layer);
  }
}

extern "C" __global__ void __launch_bounds__(kTokenThreads, 2)
    tl_token_down(const __grid_constant__ tl_token_parameter layer) {
  __shared__ token::Share shares[TL_TOKEN_MOST_WARPS];
  if (layer.type == TL_COMBINE_BF16) {
    token::project_down<TL_COMBINE_BF16>(layer, shares);
  } else {
    token::project_down<TL_COMBINE_F16>(layer, shares);
  }
}
