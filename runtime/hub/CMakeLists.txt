find_package(CURL 7.87 REQUIRED)
find_package(OpenSSL REQUIRED)

add_library(weft_hub cache.cc download.cc environment.cc http.cc hub.cc needed_files.cc
                     repository.cc)
target_link_libraries(weft_hub PUBLIC weft_base PRIVATE CURL::libcurl OpenSSL::Crypto)
