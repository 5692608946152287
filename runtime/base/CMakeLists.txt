find_package(PkgConfig REQUIRED)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

add_library(weft_base field_error.cc files.cc json.cc json_tree.cc log.cc spelling.cc utf8.cc)
target_link_libraries(weft_base PUBLIC absl::status absl::statusor absl::strings absl::str_format
                                       nlohmann_json::nlohmann_json)
target_link_libraries(weft_base PRIVATE absl::cord PkgConfig::UTF8PROC spdlog::spdlog)
