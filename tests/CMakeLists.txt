find_package(GTest REQUIRED)
include(Tests)

add_subdirectory(gpusim)
add_subdirectory(support)
add_subdirectory(kernels)
add_subdirectory(runtime)
add_subdirectory(bench)
