// `weft bench`: its flags and its report.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "runtime/base/status.h"
#include "server/bench/load.h"
#include "server/cli/command.h"
#include "server/cli/interruption.h"
#include "server/cli/progress.h"
#include "server/cli/server_address.h"
#include "server/log/log.h"
#include "server/net/descriptors.h"

namespace weft {
namespace {

using bench::Measurements;
using bench::PromptKind;
using bench::TargetInfo;

constexpr int kMaxConcurrency = 4096;
constexpr int kMaxTokens = 1 << 24;
constexpr int kRequestsPerClient = 4;
constexpr int kSecondsAtARate = 10;
// Nearly every model has this many, so that two servers get the same prompts whatever they tell.
constexpr int kUsualVocabulary = 32000;

struct BenchOptions {
  ServerAddress server;
  bench::OpenAiOptions openai;
  bench::WorkloadOptions workload;
  std::optional<int> vocabulary;
  std::optional<int> concurrency;
  std::optional<int> requests;
  int warmup = 1;
  bool json = false;
};

absl::StatusOr<bench::Range> ParseRange(const std::string& text) {
  const size_t dash = text.find('-');
  const absl::StatusOr<int> low = ParseInteger(text.substr(0, dash), 1, kMaxTokens);
  const absl::StatusOr<int> high =
      dash == std::string::npos ? low
                                : ParseInteger(text.substr(dash + 1), low.value_or(1), kMaxTokens);
  if (low.ok() && high.ok()) return bench::Range{*low, *high};
  return absl::InvalidArgumentError(
      absl::StrFormat("a whole number from 1 to %d, or a rising range such as 64-512", kMaxTokens));
}

// By nearest rank. NaN if there are no samples.
double Percentile(std::vector<double> samples, size_t percent) {
  if (samples.empty()) return NAN;
  const auto rank = samples.begin() + (samples.size() * percent + 99) / 100 - 1;
  std::ranges::nth_element(samples, rank);
  return *rank;
}

void PrintJson(const TargetInfo& target, int concurrency, const Measurements& results) {
  absl::PrintF("%s\n",
               ToJson({{"model", target.model},
                       {"device", target.device},
                       {"weights", target.weights},
                       {"concurrency", concurrency},
                       {"requests", results.requests},
                       {"refused", results.refused},
                       {"prompt_tokens", results.prompt_tokens},
                       {"cached_tokens", results.cached_tokens},
                       {"output_tokens", results.output_tokens},
                       {"seconds", results.seconds},
                       {"requests_per_second", results.requests / results.seconds},
                       {"prompt_tokens_per_second", results.prompt_tokens / results.seconds},
                       {"output_tokens_per_second", results.output_tokens / results.seconds},
                       {"time_to_first_token_p50_ms", Percentile(results.first_token_ms, 50)},
                       {"time_to_first_token_p99_ms", Percentile(results.first_token_ms, 99)},
                       {"inter_token_latency_p50_ms", Percentile(results.token_gap_ms, 50)},
                       {"inter_token_latency_p99_ms", Percentile(results.token_gap_ms, 99)},
                       {"time_per_output_token_p50_ms", Percentile(results.per_token_ms, 50)},
                       {"time_per_output_token_p99_ms", Percentile(results.per_token_ms, 99)},
                       {"request_latency_p50_ms", Percentile(results.request_ms, 50)},
                       {"request_latency_p99_ms", Percentile(results.request_ms, 99)}}));
}

void PrintTable(const TargetInfo& target, int concurrency, const Measurements& results) {
  const auto print = [](const char* label, const std::string& text) {
    if (!text.empty()) absl::PrintF("%-21s %s\n", label, text);
  };
  const auto print_rate = [&](const char* label, int64_t tokens) {
    print(label, absl::StrFormat("%.1f tokens/s (%d tokens)", tokens / results.seconds, tokens));
  };
  const auto print_latency = [&](const char* label, const std::vector<double>& samples) {
    if (samples.empty()) return;
    print(label, absl::StrFormat("p50 %.2f ms, p99 %.2f ms", Percentile(samples, 50),
                                 Percentile(samples, 99)));
  };
  print("model", target.model);
  print("weights", target.weights);
  print("device", target.device);
  print("requests", absl::StrFormat("%d in %.2f s, up to %d at a time", results.requests,
                                    results.seconds, concurrency));
  if (results.refused > 0) print("refused for load", absl::StrFormat("%d more", results.refused));
  print_rate("prompt throughput", results.prompt_tokens);
  if (results.cached_tokens > 0) {
    print("found in the cache", absl::StrFormat("%d of those tokens", results.cached_tokens));
  }
  print_rate("output throughput", results.output_tokens);
  print_latency("time to first token", results.first_token_ms);
  print_latency("inter-token latency", results.token_gap_ms);
  print_latency("time per output token", results.per_token_ms);
  print_latency("request latency", results.request_ms);
}

absl::StatusOr<std::unique_ptr<bench::Target>> Connect(const BenchOptions& options) {
  if (!options.openai.url.empty()) return OpenAiTarget(options.openai, options.server.options());
  WEFT_ASSIGN_OR_RETURN(const Client client, options.server.Connect());
  return bench::GrpcTarget(client);
}

// The server would shorten the replies, and the figures would be for another load.
absl::Status CheckLengths(const bench::WorkloadOptions& load, const TargetInfo& target) {
  const int tokens = load.shared_prefix + load.input_tokens.high + load.output_tokens.high;
  if (tokens <= target.context_limit.value_or(tokens)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s--input-tokens and --output-tokens come to %d; the server's context limit is %d",
      load.shared_prefix > 0 ? "--shared-prefix, " : "", tokens, *target.context_limit));
}

absl::Status Bench(const BenchOptions& options) {
  AllowAllDescriptors();
  WEFT_ASSIGN_OR_RETURN(const std::unique_ptr<bench::Target> target, Connect(options));
  const TargetInfo info = target->info();
  WEFT_RETURN_IF_ERROR(CheckLengths(options.workload, info));

  const std::optional<double> rate = options.workload.rate;
  const int clients = options.concurrency.value_or(rate ? kMaxConcurrency : 1);
  const int requests = options.requests.value_or(rate ? std::ceil(*rate * kSecondsAtARate)
                                                      : kRequestsPerClient * clients);
  bench::Workload workload(options.workload,
                           options.vocabulary.value_or(std::clamp(
                               info.vocabulary.value_or(kUsualVocabulary), 1, kUsualVocabulary)));
  const Interruption interruption;
  const auto run = [&](const char* action, int count) {
    Progress progress(action, /*allow_bar=*/count > 0, Progress::Lines::kOnlyIfSlow);
    const auto show = [&](int ended) {
      progress.Show(ended, count, absl::StrFormat("%d of %d requests", ended, count),
                    {{"done", ended}, {"total", count}});
    };
    return RunLoad(*target, workload, {count, clients, interruption.token(), show});
  };
  WEFT_RETURN_IF_ERROR(run("warming up", options.warmup).status());
  WEFT_ASSIGN_OR_RETURN(const Measurements results, run("measuring", requests));
  const int ended = results.requests + results.refused;
  if (results.requests == 0) return absl::CancelledError("stopped before any request had ended");
  if (results.cut_short > 0) {
    Log(LogLevel::kWarning,
        absl::StrFormat("%d replies were shorter than asked for", results.cut_short));
  }
  const auto print = options.json ? PrintJson : PrintTable;
  print(info, std::min(clients, requests), results);
  std::fflush(stdout);
  if (ended == requests) return absl::OkStatus();
  return absl::CancelledError(
      absl::StrFormat("stopped after %d of %d requests; those that were under way are not counted",
                      ended, requests));
}

std::vector<Flag> BenchFlags(BenchOptions& options) {
  bench::WorkloadOptions& load = options.workload;
  return options.server.AppendFlags({
      {"--url", "URL", "Measure this server of OpenAI's API, and not --address",
       Store(options.openai.url, ParseText)},
      {"--model", "NAME", "With --url: the model to ask for [the first listed]",
       Store(options.openai.model, ParseText)},
      {"--standard-fields", "", "With --url: send neither ignore_eos nor cache_salt",
       Store(options.openai.standard_fields, ParseSwitch)},
      {"--rate", "X", "Requests a second, at random times [each client sends when it is free]",
       Number(load.rate, 0.001, 1e6)},
      {"--concurrency", "N", "Most requests under way at once [1; 4096 with --rate]",
       Integer(options.concurrency, 1, kMaxConcurrency)},
      {"--requests", "N", "Requests to measure [4 for each client; 10 s of --rate]",
       Integer(options.requests, 1)},
      {"--input-tokens", "N[-M]", "Random tokens in each prompt [128]",
       Store(load.input_tokens, ParseRange)},
      {"--output-tokens", "N[-M]", "Tokens in each reply [128]",
       Store(load.output_tokens, ParseRange)},
      {"--shared-prefix", "N", "Further tokens that every prompt starts with [0]",
       Integer(load.shared_prefix, 0, kMaxTokens)},
      OneOf("--prompts", "Send token ids, or a word for each token [tokens]", load.kind,
            {{"tokens", PromptKind::kTokens},
             {"text", PromptKind::kText},
             {"chat", PromptKind::kChat}}),
      {"--vocabulary", "N", "Token ids are below this [32000, or the model's if smaller]",
       Integer(options.vocabulary, 1)},
      {"--warmup", "N", "Requests sent first, and not measured [1]", Integer(options.warmup, 0)},
      {"--seed", "N", "Fixes the prompts, their lengths and their times [0]",
       Store(load.seed, ParseSeed)},
      {"--json", "", "Print one JSON object", Store(options.json, ParseSwitch)},
  });
}

}  // namespace

Command BenchCommand() {
  const auto options = std::make_shared<BenchOptions>();
  return {.name = "bench",
          .summary = "Measure the throughput and latency of Weft, or of any OpenAI endpoint",
          .examples =
              "  weft bench --concurrency 16\n"
              "  weft bench --input-tokens 512 --output-tokens 1 --json    # prefill alone\n"
              "  weft bench --url http://127.0.0.1:8000 --rate 2 --input-tokens 64-512",
          .flags = BenchFlags(*options),
          .run = [options] { return Bench(*options); }};
}

}  // namespace weft
