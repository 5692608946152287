#include "runtime/chat/fallback_template.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/base/json.h"
#include "runtime/base/status.h"
#include "runtime/text/bpe/tekken.h"
#include "runtime/text/tokenizer_config.h"

namespace weft {
namespace {

// Mistral ships no template with tekken.json, since its library lays out a chat by the file's
// version. This does as that library does. It needs `version`, and the marks of reasoning in
// `think`.
constexpr char kTekkenTemplate[] = R"(
{%- macro checked_id(id) %}
  {%- if id | length != 9 %}{{ raise_exception('ids of calls have 9 characters') }}{% endif %}
  {{- id }}
{%- endmacro %}

{%- macro write_tools() %}
  {{- '[AVAILABLE_TOOLS][' }}
  {%- for function in tools | map(attribute='function') %}
    {{- {'type': 'function',
         'function': {'name': function.name, 'description': function.description | default(''),
                      'parameters': function.parameters | default({})} } | tojson }}
    {{- '' if loop.last else ', ' }}
  {%- endfor %}
  {{- '][/AVAILABLE_TOOLS]' }}
{%- endmacro %}

{%- macro write_calls(calls) %}
  {%- for call in calls %}
    {%- if version == 7 %}
      {{- '[TOOL_CALLS][' if loop.first else ', ' }}
      {{- {'name': call.function.name, 'arguments': call.function.arguments,
           'id': checked_id(call.id)} | tojson }}
      {{- ']' if loop.last else '' }}
    {%- else %}
      {{- '[TOOL_CALLS]' + call.function.name }}
      {%- if version == 11 %}[CALL_ID]{{ checked_id(call.id) }}{% endif %}
      {{- '[ARGS]' }}{{ call.function.arguments | tojson }}
    {%- endif %}
  {%- endfor %}
{%- endmacro %}

{%- macro write_result(result) %}
  {{- '[TOOL_RESULTS]' }}
  {%- if version < 13 %}{{ checked_id(result.tool_call_id) }}[TOOL_CONTENT]{% endif %}
  {{- result.content + '[/TOOL_RESULTS]' }}
{%- endmacro %}

{#- From version 11, results are put in the order of their calls. #}
{%- macro write_results(results, calls) %}
  {%- set asked = calls | map(attribute='id') | list if version >= 11 else [] %}
  {%- for id in asked | unique(case_sensitive=true) %}
    {%- for result in results if result.tool_call_id == id %}{{ write_result(result) }}{% endfor %}
  {%- endfor %}
  {%- for result in results if result.tool_call_id not in asked %}
    {{- write_result(result) }}
  {%- endfor %}
{%- endmacro %}

{#- A turn is a run of messages with one role. Tools go before the user's last turn, or from
    version 13 before the first. #}
{%- set turn = namespace(start=0, calls=[], with_tools=none) %}
{%- for message in messages %}
  {%- if message.role == 'user' and (version < 13 or turn.with_tools in [none, loop.index0 - 1]) %}
    {%- set turn.with_tools = loop.index0 %}
  {%- endif %}
{%- endfor %}

{{- bos_token }}
{%- for message in messages %}
  {%- if loop.last or messages[loop.index].role != message.role %}
    {%- set run = messages[turn.start:loop.index] %}
    {%- set turn.start = loop.index %}
    {%- set text = run | map(attribute='content') | select | join('\n\n') %}
    {%- if message.role == 'system' %}
      {%- for each in run %}[SYSTEM_PROMPT]{{ each.content }}[/SYSTEM_PROMPT]{% endfor %}
    {%- elif message.role == 'user' %}
      {%- if tools and loop.index0 == turn.with_tools %}{{ write_tools() }}{% endif %}
      {{- '[INST]' + text + '[/INST]' }}
    {%- elif message.role == 'assistant' %}
      {%- set thoughts = run | map(attribute='reasoning_content', default='') | select | list %}
      {%- if think and thoughts %}
        {{- think[0] + thoughts | join('\n\n') + think[1] + text }}
      {%- else %}
        {{- text if loop.last and not add_generation_prompt else text.rstrip(' ') }}
      {%- endif %}
      {%- set turn.calls = [] %}
      {%- for each in run %}
        {%- set turn.calls = turn.calls + each.tool_calls | default([]) %}
      {%- endfor %}
      {{- write_calls(turn.calls) + eos_token }}
    {%- elif message.role == 'tool' %}
      {{- write_results(run, turn.calls) }}
    {%- else %}
      {{- raise_exception('the roles are system, user, assistant and tool') }}
    {%- endif %}
  {%- endif %}
{%- endfor %})";

absl::StatusOr<std::string> TekkenTemplate(FolderReader& files) {
  WEFT_ASSIGN_OR_RETURN(const JsonField tekken, files.ReadJson("tekken.json"));
  const auto version = tekken["config"]["version"].Or<std::string>("");
  const std::vector<std::string> specials = bpe::ReadTekkenSpecialTokens(tekken);
  WEFT_RETURN_IF_ERROR(tekken.status());
  if (version != "v7" && version != "v11" && version != "v13") return "";
  const bool reasons = std::ranges::count(specials, "[THINK]") > 0;
  return absl::StrCat("{% set version = ", version.substr(1),
                      " %}{% set think = ", reasons ? "['[THINK]', '[/THINK]']" : "none", " %}",
                      kTekkenTemplate);
}

}  // namespace

absl::StatusOr<std::string> ReadFallbackTemplate(FolderReader& files) {
  for (const char* name : {"chat_template.json", "processor_config.json"}) {
    WEFT_ASSIGN_OR_RETURN(const JsonField file, files.ReadJsonIfPresent(name));
    auto source = file["chat_template"].Or<std::string>("");
    WEFT_RETURN_IF_ERROR(file.status());
    if (!source.empty()) return source;
  }
  return HasOnlyTekken(files) ? TekkenTemplate(files) : std::string();
}

}  // namespace weft
