// The first and the last launch of an expert layer. Both compilers build this file.
#include "kernels/experts/combine.cuh"
#include "kernels/experts/route.cuh"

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
