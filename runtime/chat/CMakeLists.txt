find_package(PkgConfig REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

add_library(weft_chat
  argument_reader.cc chat_template.cc conversation.cc fallback_template.cc
  marker.cc reply_events.cc reply_parser.cc
  reply_pattern.cc reply_plan.cc reply_syntax.cc template_habits.cc template_variables.cc tools.cc
  value_types.cc
  jinja/builtins.cc jinja/filters.cc jinja/format.cc jinja/interpreter.cc jinja/lexer.cc
  jinja/operators.cc jinja/parser.cc jinja/printing.cc jinja/strings.cc jinja/template.cc
  jinja/value.cc)
target_link_libraries(weft_chat PUBLIC weft_text PRIVATE PkgConfig::UTF8PROC PkgConfig::xxhash)
# Each has a Kind of its own.
set_source_files_properties(jinja/interpreter.cc jinja/lexer.cc jinja/parser.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
