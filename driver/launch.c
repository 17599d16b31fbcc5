#include "driver/launch.h"

tl_status tl_launch_issue(tl_context *context, const tl_launch *launch, CUstream stream,
                          bool may_overlap) {
  const uint32_t *grid = launch->grid, *block = launch->block;
  void **parameters = tl_launch_parameters(launch);
  CUlaunchAttribute attributes[2];
  unsigned count = 0;
  if (launch->pdl && may_overlap) {
    attributes[count++] =
        (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                            .value.programmaticStreamSerializationAllowed = 1};
  }
  if (launch->cluster > 1) {
    attributes[count++] = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                              .value.clusterDim = {launch->cluster, 1, 1}};
  }
  if (count == 0) {
    return TL_CU(context, launch_kernel, launch->function, grid[0], grid[1], grid[2], block[0],
                 block[1], block[2], launch->shared_bytes, stream, parameters, NULL);
  }
  const CUlaunchConfig config = {
      grid[0], grid[1],    grid[2], block[0], block[1], block[2], launch->shared_bytes,
      stream,  attributes, count};
  return TL_CU(context, launch_kernel_ex, &config, launch->function, parameters, NULL);
}
