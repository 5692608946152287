# The kernels' tests on AVX-512, through SIMDe. These two objects displace weft_cpu's own: one holds
# the emulated kernels, and the other believes that the processor has every feature.
find_path(WEFT_SIMDE_INCLUDE_DIR simde/x86/avx512.h)
if(NOT WEFT_SIMDE_INCLUDE_DIR OR NOT TARGET weft_cpu_avx512)
  return()
endif()

set(cpu ${PROJECT_SOURCE_DIR}/kernels/cpu)
add_executable(simde_test EXCLUDE_FROM_ALL ${cpu}/instruction_sets.cc ${cpu}/isa/avx512.cc)
set_source_files_properties(${cpu}/instruction_sets.cc PROPERTIES
  COMPILE_OPTIONS "-D__builtin_cpu_supports(feature)=true")
set_source_files_properties(${cpu}/isa/avx512.cc PROPERTIES COMPILE_OPTIONS
  "-DWEFT_LANES=16;-Og;-w;-Wno-psabi;-mavx2;-mfma;-mf16c;-include;tests/emulated/simde_avx512.h")
target_link_libraries(simde_test PRIVATE kernels_test_objects $<TARGET_NAME_IF_EXISTS:weft_gpusim>)
set_target_properties(simde_test PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_dependencies(heavy_tests simde_test)

add_test(NAME simde_test COMMAND simde_test --gtest_brief=1 --gtest_filter=*/cpu_avx512)
set_tests_properties(simde_test PROPERTIES LABELS all)
