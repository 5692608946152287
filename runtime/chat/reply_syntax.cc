#include "runtime/chat/reply_syntax.h"

namespace weft {
namespace {

// open [{"name": N, "arguments": A}, ...] close
CallSyntax JsonList(std::string_view open, std::string_view close = "]") {
  return {.open = {open},
          .before_name = {R"( [{"name": ")"},
          .after_name = {R"(", "arguments": )"},
          .after_arguments = {"}", R"(, "id": "#########"})"},
          .next = {R"(, {"name": ")"},
          .close = {close}};
}

// Qwen2.5, Qwen3, Granite 4, SmolLM3 and Hermes itself.
CallFormat Hermes() {
  return {.syntaxes = {{.open = {"<tool_call>"},
                        .before_name = {"\n{\"name\": \""},
                        .after_name = {R"(", "arguments": )"},
                        .after_arguments = {"}\n</tool_call>"}}},
          .hint = "<tool_call>"};
}

// Also Qwen3.5 and later.
CallFormat QwenCoder() {
  return {.syntaxes = {{.open = {"<tool_call>"},
                        .before_name = {"\n<function="},
                        .after_name = {">\n"},
                        .style = ArgumentStyle::kQwen,
                        .after_arguments = {"\n</function>\n</tool_call>"}}}};
}

CallFormat Glm() {
  return {.syntaxes = {{.open = {"<tool_call>"},
                        .after_name = {"\n"},
                        .style = ArgumentStyle::kGlm,
                        .after_arguments = {"\n</tool_call>"}}}};
}

// Mistral's tokenizers 2 to 7.
CallFormat MistralList() { return {.syntaxes = {JsonList("[TOOL_CALLS]")}}; }

// Mistral's tokenizers from 11 on. Only 11 has the id.
CallFormat Mistral() {
  return {.syntaxes = {
              {.open = {"[TOOL_CALLS]"}, .after_name = {"[ARGS]", "[CALL_ID]#########[ARGS]"}}}};
}

CallFormat Gemma() {
  return {.syntaxes = {{.open = {"<|tool_call>"},
                        .before_name = {"call:"},
                        .style = ArgumentStyle::kGemma,
                        .after_arguments = {"<tool_call|>"}}}};
}

CallFormat Granite() { return {.syntaxes = {JsonList("<|tool_call|>")}, .hint = "<|tool_call|>"}; }

CallFormat Phi() {
  CallSyntax worded = JsonList("functools[");
  worded.before_name = {R"({"name": ")"};
  return {.syntaxes = {worded, JsonList("<|tool_call|>", "]<|/tool_call|>")}, .hint = "<|/tool|>"};
}

CallFormat DeepSeekR1() {
  return {.syntaxes = {{.open = {"<｜tool▁calls▁begin｜>"},
                        .before_name = {"<｜tool▁call▁begin｜>function<｜tool▁sep｜>"},
                        .after_name = {"\n```json\n"},
                        .after_arguments = {"\n```<｜tool▁call▁end｜>"},
                        .next = {"\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>"},
                        .close = {"<｜tool▁calls▁end｜>"}}}};
}

CallFormat DeepSeekV31() {
  return {.syntaxes = {{.open = {"<｜tool▁calls▁begin｜>"},
                        .before_name = {"<｜tool▁call▁begin｜>"},
                        .after_name = {"<｜tool▁sep｜>"},
                        .after_arguments = {"<｜tool▁call▁end｜>"},
                        .next = {"<｜tool▁call▁begin｜>"},
                        .close = {"<｜tool▁calls▁end｜>"}}}};
}

CallFormat DeepSeekV32() {
  return {.syntaxes = {{.open = {"<｜DSML｜function_calls>"},
                        .before_name = {"\n<｜DSML｜invoke name=\""},
                        .after_name = {"\">\n"},
                        .style = ArgumentStyle::kDeepSeek,
                        .after_arguments = {"\n</｜DSML｜invoke>"},
                        .next = {"\n<｜DSML｜invoke name=\""},
                        .close = {"\n</｜DSML｜function_calls>"}}}};
}

// gpt-oss names the tool before the channel or after it. The call ends with a stop token.
CallFormat Harmony() {
  return {.syntaxes = {{.open = {" to=functions."},
                        .after_name = {"<|channel|>commentary json<|message|>",
                                       "<|channel|>commentary <|constrain|>json<|message|>",
                                       "<|channel|>commentary<|message|>"},
                        .is_bare = true},
                       {.open = {"<|channel|>commentary to=functions."},
                        .after_name = {" <|constrain|>json<|message|>", "<|message|>"}}}};
}

CallFormat Llama() {
  const Spellings heads = {R"({"name": ")", R"({"type": "function", "name": ")"};
  const Spellings parameters = {R"(", "parameters": )"};
  return {.syntaxes = {
              {.open = heads, .after_name = parameters, .after_arguments = {"}"}, .is_bare = true},
              {.open = {"<|python_tag|>"},
               .before_name = heads,
               .after_name = parameters,
               .after_arguments = {"}"}},
              {.open = {"<function="}, .after_name = {">"}, .after_arguments = {"</function>"}}}};
}

// [N(K=V), ...], as in some templates of Llama 3.2 and 4.
CallFormat Pythonic() {
  return {.syntaxes = {{.open = {"["},
                        .after_name = {"("},
                        .style = ArgumentStyle::kPython,
                        .next = {", "},
                        .close = {"]"},
                        .is_bare = true}}};
}

}  // namespace

std::span<const ReasoningSyntax> ReasoningSyntaxes() {
  static const std::vector<ReasoningSyntax> syntaxes = {
      {.sign = "<|channel|>analysis",
       .open = "<|channel|>analysis<|message|>",
       .close = "<|end|><|start|>assistant",
       .answer_marks = {"<|channel|>final<|message|>",
                        "<|channel|>final <|constrain|>json<|message|>",
                        "<|channel|>commentary<|message|>", "<|end|><|start|>assistant"},
       .has_channels = true},
      {.sign = "<|channel>thought", .open = "<|channel>thought", .close = "<channel|>"},
      {.sign = "[/THINK]", .open = "[THINK]", .close = "[/THINK]"},
      {.sign = "<response></response>",
       .open = "<think>",
       .close = "</think>",
       .answer_marks = {"<response>", "</response>"}},
      {.sign = "think>", .open = "<think>", .close = "</think>", .newlines_after = 2}};
  return syntaxes;
}

std::span<const CallFormat> CallFormats() {
  static const std::vector<CallFormat> formats = {
      Hermes(), QwenCoder(),  Glm(),         MistralList(), Mistral(), Gemma(), Granite(),
      Phi(),    DeepSeekR1(), DeepSeekV31(), DeepSeekV32(), Harmony(), Llama(), Pythonic()};
  return formats;
}

}  // namespace weft
