// The driver's one call that the simulator has, and the runtime's way of finding it.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <bit>
#include <cstring>
#include <string_view>

#include "tests/gpusim/exec/tensor_map.h"

namespace weft::gpusim {
namespace {

// Gives 0 for the types that the simulator lacks.
uint64_t ElementBytes(CUtensorMapDataType type) {
  switch (type) {
    case CU_TENSOR_MAP_DATA_TYPE_UINT8:
      return 1;
    case CU_TENSOR_MAP_DATA_TYPE_UINT16:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT16:
    case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16:
      return 2;
    case CU_TENSOR_MAP_DATA_TYPE_UINT32:
    case CU_TENSOR_MAP_DATA_TYPE_INT32:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT32:
      return 4;
    default:
      return 0;
  }
}

// The limits are those that cuda.h states.
bool IsWithinLimits(const TensorMap& map) {
  for (uint32_t axis = 0; axis < map.rank; ++axis) {
    if (map.sizes[axis] == 0 || map.sizes[axis] > uint64_t{1} << 32) return false;
    if (map.box[axis] == 0 || map.box[axis] > 256) return false;
    if (axis > 0 && (map.strides[axis] % 16 != 0 || map.strides[axis] >> 40 != 0)) return false;
  }
  const uint64_t row_bytes = map.box[0] * map.strides[0];
  return map.address % 16 == 0 && row_bytes % 16 == 0 &&
         (map.swizzle_bytes == 0 || row_bytes <= map.swizzle_bytes);
}

CUresult EncodeTiled(CUtensorMap* encoded, CUtensorMapDataType type, cuuint32_t rank, void* address,
                     const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                     const cuuint32_t* element_strides, CUtensorMapInterleave interleave,
                     CUtensorMapSwizzle swizzle, CUtensorMapL2promotion /*promotion*/,
                     CUtensorMapFloatOOBfill fill) {
  if (ElementBytes(type) == 0 || interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
      swizzle > CU_TENSOR_MAP_SWIZZLE_128B || fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  if (rank == 0 || rank > TensorMap::kMaxRank) return CUDA_ERROR_INVALID_VALUE;
  TensorMap map{.address = std::bit_cast<uint64_t>(address), .rank = rank};
  map.swizzle_bytes = swizzle == CU_TENSOR_MAP_SWIZZLE_NONE ? 0 : 16 << swizzle;
  for (uint32_t axis = 0; axis < rank; ++axis) {
    if (element_strides[axis] != 1) return CUDA_ERROR_NOT_SUPPORTED;
    map.strides[axis] = axis == 0 ? ElementBytes(type) : strides[axis - 1];
    map.sizes[axis] = sizes[axis];
    map.box[axis] = box[axis];
  }
  if (!IsWithinLimits(map)) return CUDA_ERROR_INVALID_VALUE;
  std::memcpy(encoded, &map, sizeof map);
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long /*flags*/,
                                    cudaDriverEntryPointQueryResult* result) {
  decltype(&cuTensorMapEncodeTiled) found = nullptr;
  if (std::string_view(name) == "cuTensorMapEncodeTiled") found = EncodeTiled;
  *function = reinterpret_cast<void*>(found);
  if (result != nullptr) {
    *result = found ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  }
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long flags,
                                             cudaDriverEntryPointQueryResult* result) {
  return cudaGetDriverEntryPoint(name, function, flags, result);
}

}  // extern "C"
}  // namespace weft::gpusim
