if(NOT WEFT_HAVE_CUDA)
  return()
endif()

option(WEFT_GPUSIM_AVX2 "Use AVX2 in the GPU simulator, on x86-64" ON)

set(sources
  failure.cc
  ptx/fatbin.cc ptx/fusion.cc ptx/lexer.cc ptx/parser.cc
  runtime/device.cc runtime/device_api.cc runtime/driver_api.cc runtime/launch_api.cc
  runtime/memory_api.cc runtime/registry.cc runtime/stream_api.cc runtime/streams.cc
  checks/counters.cc checks/global_races.cc checks/async_proxy.cc checks/ordering.cc
  checks/dependent_launch.cc checks/shared_races.cc checks/wgmma_registers.cc
  exec/barriers.cc exec/block.cc exec/block_memory.cc exec/decoder.cc exec/flow_graph.cc
  exec/global_memory.cc exec/lanes.cc exec/mbarriers.cc exec/program.cc exec/register_packing.cc
  exec/special_registers.cc exec/warpgroups.cc
  ops/bulk_copy.cc ops/mbarrier.cc ops/tensor_core.cc ops/wgmma.cc
  ops/atomic.cc ops/bits.cc ops/control.cc ops/convert.cc ops/float.cc ops/half.cc ops/integer.cc
  ops/load_store.cc ops/matrix.cc ops/move.cc ops/warp.cc)

add_library(weft_gpusim_code STATIC ${sources})
weft_compile_together(weft_gpusim_code)

# A GPU's integers wrap, and its floats set no flags: knowing that, the compiler vectorizes over
# lanes. An unoptimized simulator would be of no use, whatever the build type.
set(options -O2 -fwrapv -fno-math-errno -fno-trapping-math)
if(WEFT_GPUSIM_AVX2 AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND options -mavx2 -mfma -mf16c -mbmi -mbmi2 -mtune=haswell)
  add_library(weft_gpusim_host_check OBJECT host_check.cc)
  target_sources(weft_gpusim_code PRIVATE $<TARGET_OBJECTS:weft_gpusim_host_check>)
endif()
target_compile_options(weft_gpusim_code PRIVATE ${options})
target_link_libraries(weft_gpusim_code PUBLIC weft_cuda_headers Threads::Threads)

# Linked whole, so that its place among a program's libraries does not matter.
add_library(weft_gpusim INTERFACE)
target_link_libraries(weft_gpusim INTERFACE "$<LINK_LIBRARY:WHOLE_ARCHIVE,weft_gpusim_code>")

add_subdirectory(selftest)
add_subdirectory(audit)
