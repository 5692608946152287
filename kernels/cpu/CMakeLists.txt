add_library(weft_cpu
  attention.cc backend.cc linear.cc memory.cc packing.cc pipeline.cc sampler.cc system.cc
  thread_pool.cc simd/portable.cc)
target_link_libraries(weft_cpu PUBLIC Threads::Threads)
# Vectors wider than the baseline's registers never cross a file's boundary.
set_source_files_properties(simd/portable.cc PROPERTIES COMPILE_OPTIONS -Wno-psabi)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_library(weft_cpu_avx2 OBJECT simd/avx2.cc)
  target_compile_options(weft_cpu_avx2 PRIVATE -mavx2 -mfma -mf16c)
  target_sources(weft_cpu PRIVATE $<TARGET_OBJECTS:weft_cpu_avx2>)
endif()
