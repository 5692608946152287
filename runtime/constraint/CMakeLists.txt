# scripts/xgrammar builds the pinned release into Weft's cache.
set(requirements ${PROJECT_SOURCE_DIR}/scripts/lib/xgrammar-requirements.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${requirements})
file(STRINGS ${requirements} pin REGEX "^xgrammar==")
string(REGEX MATCH "[0-9.]+" version "${pin}")
set(cache $ENV{XDG_CACHE_HOME})
if(NOT cache)
  set(cache $ENV{HOME}/.cache)
endif()
set(xgrammar ${cache}/weft/xgrammar-${version})
if(NOT EXISTS ${xgrammar}/include/xgrammar/checkpoint.h)
  message(FATAL_ERROR "XGrammar ${version} is not in ${xgrammar}. Run scripts/xgrammar.")
endif()
set(WEFT_XGRAMMAR_DIR ${xgrammar} CACHE INTERNAL "")

add_library(weft_fair_threads fair_threads.cc)
target_link_libraries(weft_fair_threads PUBLIC weft_base Threads::Threads)

add_library(weft_constraint
  compiler.cc formats.cc pattern_key.cc regex.cc regex_parser.cc schema_case.cc
  schema_document.cc schema_logic.cc schema_scalars.cc schema_writer.cc structural_tag.cc)
target_include_directories(weft_constraint SYSTEM PRIVATE ${xgrammar}/include)
target_link_libraries(weft_constraint
  PUBLIC weft_fair_threads weft_text PRIVATE ${xgrammar}/lib/libxgrammar.a PkgConfig::UTF8PROC)
# The time goes in XGrammar, which is optimized.
target_compile_options(weft_constraint PRIVATE -O1)
