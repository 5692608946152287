// `weft bench`: a closed loop of clients, each sending its next request when the last has ended.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "runtime/base/status.h"
#include "server/cli/command.h"
#include "server/cli/server_address.h"
#include "server/log/log.h"

namespace weft {
namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr int kMaxConcurrency = 4096;
constexpr int kRequestsPerClient = 4;

struct BenchOptions {
  ServerAddress server;
  int concurrency = 1;
  std::optional<int> requests;
  int input_tokens = 128;
  int output_tokens = 128;
  int warmup = 1;
  uint64_t seed = 0;
  bool json = false;
};

struct Measurements {
  int requests = 0;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t output_tokens = 0;
  double seconds = 0;
  std::vector<double> first_token_ms;
  std::vector<double> token_gap_ms;
};

class LoadGenerator {
 public:
  LoadGenerator(const Client& client, const BenchOptions& options)
      : client_(client), options_(options), random_(options.seed) {}

  // No prompt repeats, within a run or between runs.
  absl::StatusOr<Measurements> Run(int requests) {
    unsent_ = requests;
    results_ = {.requests = requests};
    const Clock::time_point start = Clock::now();
    std::vector<std::thread> clients(std::min(options_.concurrency, requests));
    for (std::thread& thread : clients) {
      thread = std::thread([this] {
        while (const std::optional<v1::GenerateRequest> request = NextRequest()) Measure(*request);
      });
    }
    for (std::thread& thread : clients) thread.join();
    results_.seconds = std::chrono::duration<double>(Clock::now() - start).count();
    WEFT_RETURN_IF_ERROR(status_);
    return results_;
  }

 private:
  std::optional<v1::GenerateRequest> NextRequest() {
    const std::lock_guard lock(mutex_);
    if (unsent_ == 0 || !status_.ok()) return std::nullopt;
    --unsent_;
    v1::GenerateRequest request;
    for (int i = 0; i < options_.input_tokens; ++i) {
      request.mutable_tokens()->add_ids(random_() % client_.model().vocabulary_size());
    }
    request.set_max_tokens(options_.output_tokens);
    request.set_ignore_eos(true);
    request.set_cache_salt(salt_);
    request.mutable_sampling()->set_temperature(0);
    return request;
  }

  void Measure(const v1::GenerateRequest& request) {
    std::vector<double> waits;  // For each chunk that has tokens.
    Clock::time_point last = Clock::now();
    const absl::StatusOr<v1::Usage> usage = client_.Stream(request, [&](const v1::Choice& delta) {
      if (delta.token_ids().empty()) return;
      const Clock::time_point now = Clock::now();
      waits.push_back(Milliseconds(now - last).count());
      last = now;
    });

    const std::lock_guard lock(mutex_);
    status_.Update(usage.status());
    if (!usage.ok() || waits.empty()) return;
    results_.prompt_tokens += usage->prompt_tokens();
    results_.cached_tokens += usage->cached_tokens();
    results_.output_tokens += usage->completion_tokens();
    results_.first_token_ms.push_back(waits.front());
    results_.token_gap_ms.insert(results_.token_gap_ms.end(), waits.begin() + 1, waits.end());
  }

  const Client& client_;
  const BenchOptions& options_;
  // Otherwise a second run with the same seed would measure the server's cache.
  const std::string salt_ = std::to_string(std::random_device()());
  std::mutex mutex_;
  std::mt19937_64 random_;
  int unsent_ = 0;
  absl::Status status_;
  Measurements results_;
};

// By nearest rank. NaN if there are no samples.
double Percentile(std::vector<double> samples, size_t percent) {
  if (samples.empty()) return NAN;
  const auto rank = samples.begin() + (samples.size() * percent + 99) / 100 - 1;
  std::ranges::nth_element(samples, rank);
  return *rank;
}

void PrintJson(const v1::GetModelResponse& model, int concurrency, const Measurements& results) {
  absl::PrintF("%s\n",
               ToJson({{"model", model.name()},
                       {"device", model.device()},
                       {"weights", model.weights()},
                       {"concurrency", concurrency},
                       {"requests", results.requests},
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
                       {"inter_token_latency_p99_ms", Percentile(results.token_gap_ms, 99)}}));
}

void PrintTable(const v1::GetModelResponse& model, int concurrency, const Measurements& results) {
  const auto print_rate = [&](const char* label, int64_t tokens) {
    absl::PrintF("%-21s %.1f tokens/s (%d tokens)\n", label, tokens / results.seconds, tokens);
  };
  const auto print_latency = [](const char* label, const std::vector<double>& samples) {
    if (samples.empty()) return;
    absl::PrintF("%-21s p50 %.2f ms, p99 %.2f ms\n", label, Percentile(samples, 50),
                 Percentile(samples, 99));
  };
  absl::PrintF("%-21s %s\n", "model", model.name());
  absl::PrintF("%-21s %s\n", "weights", model.weights());
  absl::PrintF("%-21s %s\n", "device", model.device());
  absl::PrintF("%-21s %d in %.2f s, %d at a time\n", "requests", results.requests, results.seconds,
               concurrency);
  print_rate("prompt throughput", results.prompt_tokens);
  if (results.cached_tokens > 0) {
    absl::PrintF("%-21s %d of those tokens\n", "found in the cache", results.cached_tokens);
  }
  print_rate("output throughput", results.output_tokens);
  print_latency("time to first token", results.first_token_ms);
  print_latency("inter-token latency", results.token_gap_ms);
}

absl::Status Bench(const BenchOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const Client client, options.server.Connect());
  // The server would shorten the replies, and the figures would be for another load.
  const int64_t tokens = int64_t{options.input_tokens} + options.output_tokens;
  if (tokens > client.model().context_limit()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--input-tokens and --output-tokens come to %d; the server's context limit is %d", tokens,
        client.model().context_limit()));
  }
  LoadGenerator load(client, options);
  WEFT_RETURN_IF_ERROR(load.Run(options.warmup).status());
  const int requests = options.requests.value_or(kRequestsPerClient * options.concurrency);
  WEFT_ASSIGN_OR_RETURN(const Measurements results, load.Run(requests));
  const auto print = options.json ? PrintJson : PrintTable;
  print(client.model(), std::min(options.concurrency, requests), results);
  return absl::OkStatus();
}

}  // namespace

Command BenchCommand() {
  const auto options = std::make_shared<BenchOptions>();
  return {.name = "bench",
          .summary = "Measure a running server's throughput and latency",
          .examples =
              "  weft bench --concurrency 16\n"
              "  weft bench --input-tokens 512 --output-tokens 1 --json    # prefill alone",
          .flags = options->server.AppendFlags({
              {"--concurrency", "N", "Requests under way at once [1]",
               Integer(options->concurrency, 1, kMaxConcurrency)},
              {"--requests", "N", "Requests to measure [4 for each client]",
               Integer(options->requests, 1)},
              {"--input-tokens", "N", "Random tokens in each prompt [128]",
               Integer(options->input_tokens, 1)},
              {"--output-tokens", "N", "Tokens in each reply [128]",
               Integer(options->output_tokens, 1)},
              {"--warmup", "N", "Requests sent first, and not measured [1]",
               Integer(options->warmup, 0)},
              {"--seed", "N", "Fixes the prompts [0]", Store(options->seed, ParseSeed)},
              {"--json", "", "Print one JSON object", Store(options->json, ParseSwitch)},
          }),
          .run = [options] { return Bench(*options); }};
}

}  // namespace weft
