add_library(weft_base files.cc log.cc)
target_link_libraries(weft_base PUBLIC absl::status absl::statusor absl::strings absl::str_format
                                       nlohmann_json::nlohmann_json)
target_link_libraries(weft_base PRIVATE spdlog::spdlog)
