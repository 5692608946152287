find_package(CURL 7.87 REQUIRED)
find_package(OpenSSL REQUIRED)

add_library(weft_hub cache.cc download.cc environment.cc gguf_files.cc gguf_outline.cc http.cc
                     hub.cc needed_files.cc repository.cc)
target_link_libraries(weft_hub PUBLIC weft_base PRIVATE weft_checkpoint CURL::libcurl OpenSSL::Crypto)
# This code waits for the network and the disk, so optimizing it only costs compile time.
target_compile_options(weft_hub PRIVATE -Og)
