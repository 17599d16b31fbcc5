// The CPU twin of the kernels that use tensor maps. Like them, it reaches A and B only through
// those.
#include <string.h>

#include "kernels/hopper/maps.h"
#include "kernels/twins/tile.h"

// A tile's part of a stored matrix, and the rows of the boxes that the kernel moves it in.
typedef struct window {
  uint32_t x, y, entry;
  uint32_t width, rows, box_rows;
} window;

static window window_of(uint32_t first, uint32_t size, uint32_t k, uint32_t entry, uint32_t extent,
                        bool across, bool halved) {
  const uint32_t box_rows = tl_hopper_box_rows(extent, across, halved);
  return across ? (window){first, 0, entry, size, k, box_rows}
                : (window){0, first, entry, k, size, box_rows};
}

// TMA clips a box only at the map's end, so the map must end where a short part does.
static bool ends_right(uint64_t first, uint64_t count, uint64_t size, bool whole) {
  return whole ? first + count <= size : first + count == size;
}

// False if the launch has faulted. `whole_x` and `whole_y` say that the part fills its tile.
static bool follow(const tl_twin_launch *launch, const char *bytes, window part, bool whole_x,
                   bool whole_y, uint64_t *out_address, uint64_t *out_pitch) {
  tl_twin_tensor_map map;
  memcpy(&map, bytes, sizeof map);
  if (map.mark != TL_TWIN_TENSOR_MAP_MARK || map.rank != 3 || map.element_bytes != 2 ||
      map.swizzle_bytes != 128 || map.box[0] != TL_HOPPER_SPAN || map.box[1] != part.box_rows ||
      map.box[2] != 1) {
    launch->fault(launch, "matmul: a tensor map's box is not the one that the kernel waits for");
    return false;
  }
  if (!ends_right(part.x, part.width, map.sizes[0], whole_x) ||
      !ends_right(part.y, part.rows, map.sizes[1], whole_y) || part.entry >= map.sizes[2]) {
    launch->fault(launch, "matmul: a tensor map's sizes are not those of its matrix");
    return false;
  }
  *out_address =
      map.address + part.entry * map.strides[1] + part.y * map.strides[0] + part.x * 2ULL;
  *out_pitch = map.strides[0];
  return true;
}

static bool run_tile(const tl_twin_launch *launch, tl_hopper_twin_kernel kernel, uint32_t pairing,
                     const char *maps, const tl_hopper_tile *found) {
  const uint32_t tile_m = kernel.tile_m, tile_n = kernel.tile_n;
  if (found->m > tile_m) {
    launch->fault(launch, "matmul: a tile has more rows than the kernel");
    return false;
  }
  const bool a_across = found->flags & TL_GEMM_A_TRANSPOSED,
             b_across = !(found->flags & TL_GEMM_B_TRANSPOSED);
  if (b_across && !kernel.takes_b_across) {
    launch->fault(launch,
                  "matmul: the kernel cannot load a tile of this width from a B stored [k,n]");
    return false;
  }
  const bool whole_m = found->m == tile_m, whole_n = found->n == tile_n;
  const window a = window_of(found->row, found->m, found->k, found->a_entry, tile_m, a_across,
                             pairing == TL_HOPPER_SHARE_A);
  const window b = window_of(found->column, found->n, found->k, found->b_entry, tile_n, b_across,
                             pairing == TL_HOPPER_SHARE_B);
  const window c = {found->column, found->row, found->entry,
                    found->n,      found->m,   TL_HOPPER_STORE_ROWS};
  tl_gemm_tile tile = tl_hopper_output(found);
  return follow(launch, maps + tl_hopper_map_offset(found->problem, 0), a, a_across && whole_m,
                !a_across && whole_m, &tile.a, &tile.a_pitch) &&
         follow(launch, maps + tl_hopper_map_offset(found->problem, 1), b, b_across && whole_n,
                !b_across && whole_n, &tile.b, &tile.b_pitch) &&
         (!(found->flags & TL_HOPPER_STORE_BY_MAP) ||
          follow(launch, maps + tl_hopper_map_offset(found->problem, 2), c, whole_n, whole_m,
                 &tile.c, &tile.c_pitch)) &&
         tl_twin_run_tile(launch, &tile, tl_types[kernel.type].arithmetic);
}

// The blocks that divide a tile's k are run as one, over the shares of all.
void tl_hopper_twin_run_tiles(const tl_twin_launch *launch, tl_hopper_twin_kernel kernel) {
  const tl_hopper_parameter *parameter = launch->parameters[0];
  const tl_hopper_header *header = &parameter->header;
  const uint32_t sharers = tl_hopper_cluster_blocks(header->pairing),
                 splits = header->common.splits;
  if (splits == 0 || splits > TL_HOPPER_MAX_SPLITS || (splits > 1 && sharers > 1) ||
      launch->grid[0] % (sharers * splits) || header->common.table % TL_HOPPER_MAP_BYTES) {
    launch->fault(launch, "matmul: the grid or the table does not suit the kernel");
    return;
  }
  const uint64_t map_bytes = tl_hopper_map_offset(header->common.count, 0);
  const uint64_t bytes = map_bytes + tl_gemm_table_bytes(&header->common);
  const char *maps = header->common.table
                         ? launch->touch(launch, header->common.table, bytes, 1, bytes, false)
                         : parameter->bytes;
  for (uint32_t index = 0; maps && index < header->tiles; index++) {
    for (uint32_t rank = 0; rank < sharers; rank++) {
      tl_hopper_tile tile = tl_hopper_locate(header, maps + map_bytes, index, rank, kernel.tile_n);
      for (uint32_t other = 1; other < splits; other++) {
        const tl_hopper_tile share =
            tl_hopper_locate(header, maps + map_bytes, index, other, kernel.tile_n);
        tile.k += share.k_first == tile.k ? share.k : 0;
      }
      if (tile.m && !run_tile(launch, kernel, header->pairing, maps, &tile)) {
        return;
      }
    }
  }
}
