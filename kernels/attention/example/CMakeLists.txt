cmake_minimum_required(VERSION 3.25)
project(WeftExample LANGUAGES CXX)

find_package(Weft 0.1 REQUIRED)
add_executable(example example.cc)
target_link_libraries(example PRIVATE Weft::kernels)
