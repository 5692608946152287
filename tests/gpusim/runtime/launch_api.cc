// The CUDA runtime's calls for kernels, with those that only nvcc's generated code makes.
#include <cuda_runtime_api.h>

#include <cstring>

#include "tests/gpusim/failure.h"
#include "tests/gpusim/runtime/device.h"

namespace weft::gpusim {
namespace {

// What lay between <<< and >>>. An argument of one launch may make another.
thread_local std::vector<cudaLaunchConfig_t> configurations;

Registry::Kernel& KernelOf(Device& device, const void* stub) {
  return device.registry.Find(stub, device.settings.chip);
}

void CheckLimit(const Program& program, const char* what, int64_t value, int64_t least,
                int64_t most) {
  if (value >= least && value <= most) return;
  Fail(FaultKind::kLaunchLimit, "%s is %s, outside [%s, %s]\n  kernel %s", what,
       std::to_string(value).c_str(), std::to_string(least).c_str(), std::to_string(most).c_str(),
       program.name.c_str());
}

void Apply(const cudaLaunchAttribute& attribute, Launch& launch) {
  if (attribute.id == cudaLaunchAttributeClusterDimension) {
    const auto [x, y, z] = attribute.val.clusterDim;
    launch.cluster = {x, y, z};
  } else {
    RefuseUnless(attribute.id == cudaLaunchAttributeProgrammaticStreamSerialization,
                 cudaErrorNotSupported);
    launch.overlaps = attribute.val.programmaticStreamSerializationAllowed != 0;
  }
}

void CheckLimits(const Launch& launch, const Registry::Kernel& kernel) {
  const Program& program = kernel.program;
  for (int axis = 0; axis < 3; ++axis) {
    CheckLimit(program, "a side of the grid", launch.grid[axis], 1, kMaxGridSize[axis]);
    CheckLimit(program, "a side of the block", launch.block[axis], 1, kMaxBlockSize[axis]);
    CheckLimit(program, "a side of the cluster", launch.cluster[axis], 1, kMaxClusterBlocks);
    CheckLimit(program, "what whole clusters leave of a side of the grid",
               launch.grid[axis] % launch.cluster[axis], 0, 0);
  }
  CheckLimit(program, "the number of blocks in a cluster", launch.cluster_blocks(), 1,
             launch.chip >= 90 ? kMaxClusterBlocks : 1);
  // Older PTX cannot wait for the launch before it.
  if (launch.overlaps) {
    CheckLimit(program, "the PTX architecture of an overlapped launch", kernel.architecture, 90,
               launch.chip);
  }
  CheckLimit(program, "the number of threads", launch.threads(), 1, program.max_threads);
  CheckLimit(program, "dynamic shared memory (cudaFuncSetAttribute allows more)",
             launch.dynamic_shared_bytes, 0, kernel.max_dynamic_shared_bytes);
}

}  // namespace

extern "C" {

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* stub,
                                void** arguments) {
  return Call([&](Device& device) {
    const Registry::Kernel& kernel = KernelOf(device, stub);
    const Program& program = kernel.program;
    Launch launch{&program,
                  {config->gridDim.x, config->gridDim.y, config->gridDim.z},
                  {config->blockDim.x, config->blockDim.y, config->blockDim.z},
                  config->dynamicSmemBytes,
                  std::vector<std::byte>(program.parameter_bytes)};
    launch.chip = device.settings.chip;
    launch.allow_shared_races = device.settings.allow_shared_races;
    for (unsigned i = 0; i < config->numAttrs; ++i) Apply(config->attrs[i], launch);
    CheckLimits(launch, kernel);
    for (const auto& [offset, bytes] : program.parameters) {
      std::memcpy(&launch.parameters[offset], *arguments++, bytes);
    }
    device.streams.Enqueue(config->stream,
                           [&device, launch = std::move(launch)] { device.Run(launch); });
  });
}

cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  const cudaLaunchConfig_t config = {grid, block, shared_bytes, stream};
  return cudaLaunchKernelExC(&config, stub, arguments);
}

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  return Call([&](Device& device) {
    Registry::Kernel& kernel = KernelOf(device, stub);
    if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout ||
        attribute == cudaFuncAttributeNonPortableClusterSizeAllowed) {
      return;
    }
    RefuseUnless(attribute == cudaFuncAttributeMaxDynamicSharedMemorySize, cudaErrorNotSupported);
    CheckLimit(kernel.program, "the dynamic shared memory asked for", value, 0,
               (device.chip().shared_kb_per_block << 10) - kernel.program.static_shared_bytes);
    kernel.max_dynamic_shared_bytes = value;
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* stub) {
  return Call([&](Device& device) {
    const Registry::Kernel& kernel = KernelOf(device, stub);
    *attributes = {};
    attributes->sharedSizeBytes = kernel.program.static_shared_bytes;
    attributes->localSizeBytes = kernel.program.local_bytes;
    attributes->maxThreadsPerBlock = kernel.program.max_threads;
    attributes->ptxVersion = kernel.architecture;
    attributes->binaryVersion = device.settings.chip;
    attributes->maxDynamicSharedSizeBytes = kernel.max_dynamic_shared_bytes;
  });
}

void** __cudaRegisterFatBinary(void* fatbin) {
  const std::lock_guard lock(Device::Get().mutex);
  return reinterpret_cast<void**>(&Device::Get().registry.AddBinary(fatbin));
}

void __cudaRegisterFunction(void** binary, const char* stub, char*, const char* name, int, uint3*,
                            uint3*, dim3*, dim3*, int*) {
  const std::lock_guard lock(Device::Get().mutex);
  Device::Get().registry.AddKernel(*reinterpret_cast<Registry::Binary*>(binary), stub, name);
}

// Variables are found in the PTX, and a module is loaded when one of its kernels is first used.
void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       void* stream) {
  const cudaLaunchConfig_t config = configurations.back();
  configurations.pop_back();
  *grid = config.gridDim;
  *block = config.blockDim;
  *shared_bytes = config.dynamicSmemBytes;
  *static_cast<cudaStream_t*>(stream) = config.stream;
  return cudaSuccess;
}

// A kernel's handle is its stub.
cudaError_t __cudaGetKernel(const void** kernel, const void* stub) {
  *kernel = stub;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

}  // extern "C"
}  // namespace weft::gpusim
