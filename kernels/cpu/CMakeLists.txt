add_library(weft_cpu
  adapter.cc adapter_terms.cc attention.cc backend.cc batch_check.cc block_packing.cc delta.cc
  experts.cc instruction_sets.cc latent.cc linear.cc memory.cc multiplier.cc packing.cc
  paged_cache.cc pipeline.cc routing.cc sampler.cc system.cc thread_pool.cc)
target_link_libraries(weft_cpu PUBLIC Threads::Threads)

# weft_add_isa(NAME LANES FLAG...) compiles isa/NAME.cc. Other code for that instruction set gets its
# flags from the target weft_isa_NAME, and the global property WEFT_ISAS lists the names.
function(weft_add_isa name lanes)
  add_library(weft_isa_${name} INTERFACE)
  target_compile_definitions(weft_isa_${name} INTERFACE WEFT_LANES=${lanes})
  target_compile_options(weft_isa_${name} INTERFACE ${ARGN})
  set_property(GLOBAL APPEND PROPERTY WEFT_ISAS ${name})

  add_library(weft_cpu_${name} OBJECT isa/${name}.cc)
  target_link_libraries(weft_cpu_${name} PRIVATE weft_isa_${name})
  target_sources(weft_cpu PRIVATE $<TARGET_OBJECTS:weft_cpu_${name}>)
endfunction()

weft_add_isa(portable 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  weft_add_isa(avx2 8 -mavx2 -mfma -mf16c)
  # GCC 12 takes the undefined vector in its own intrinsics for an uninitialized one.
  weft_add_isa(avx512 16 -mavx512vnni -mavx512bw -mavx512dq -mavx512vl -mfma -Wno-uninitialized)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  weft_add_isa(neon 4 -march=armv8.2-a+dotprod)
endif()
