find_package(absl REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(spdlog REQUIRED)

add_subdirectory(base)
add_subdirectory(text)
add_subdirectory(constraint)
add_subdirectory(chat)
add_subdirectory(checkpoint)
add_subdirectory(hub)
add_subdirectory(model)
add_subdirectory(kv)
add_subdirectory(engine)
add_subdirectory(generator)

weft_compile_together(weft_base weft_text weft_constraint weft_chat weft_checkpoint weft_hub
                      weft_model weft_kv weft_engine weft_generator)
