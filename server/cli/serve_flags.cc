#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "runtime/base/spelling.h"
#include "server/cli/command.h"
#include "server/cli/loading.h"
#include "server/cli/serve.h"
#include "server/metrics/metrics.h"
#include "server/tracing/settings.h"

namespace weft {
namespace {

constexpr int kMaxPort = 65535;
constexpr double kDay = 86400;

Flag ProtectingFileFlag(const char* name, const char* help, std::string& path) {
  return {.name = name,
          .value_name = "FILE",
          .help = help,
          .set = Store(path, ParsePath),
          .protects = true};
}

// Only an empty key is refused here, since this error would quote the value.
Flag ApiKeyFlag(std::string& key) {
  const auto parse = [](const std::string& text) -> absl::StatusOr<std::string> {
    if (text.empty()) return absl::InvalidArgumentError("a key, or not be set at all");
    return text;
  };
  return {.name = "--api-key",
          .value_name = "KEY",
          .help = "Require this key; WEFT_API_KEY keeps it out of `ps`",
          .set = Store(key, parse),
          .protects = true,
          .second_variable = "VLLM_API_KEY"};
}

bool Resembles(const std::string& variable, const std::vector<std::string>& words,
               const std::vector<std::string>& known) {
  const std::string name = absl::AsciiStrToUpper(variable);
  const auto is_in_name = [&](const std::string& word) { return absl::StrContains(name, word); };
  return std::ranges::any_of(words, is_in_name) || NearestName(name, known).has_value();
}

// A warning is too little if the slip would leave the server open.
absl::Status RefuseMisspeltProtection(const std::vector<std::string>& unknown_variables,
                                      const SecurityOptions& security) {
  for (const std::string& variable : unknown_variables) {
    const auto refusal = [&](const char* advice) {
      return absl::InvalidArgumentError(
          absl::StrCat("Weft has no variable ", variable, "; ", advice));
    };
    if (Resembles(variable, {"TLS", "SSL", "CLIENT_CA"}, {"WEFT_TLS_CERT", "WEFT_TLS_KEY"})) {
      return refusal("TLS takes WEFT_TLS_CERT, WEFT_TLS_KEY and WEFT_TLS_CLIENT_CA");
    }
    if (!security.has_keys() &&
        Resembles(variable,
                  {"KEY", "API_TOKEN", "ACCESS_TOKEN", "AUTH", "BEARER", "PASSWORD", "SECRET"},
                  {"WEFT_API_KEY", "WEFT_API_KEYS", "WEFT_TOKEN"})) {
      return refusal("a key goes in WEFT_API_KEY, and the path of a file of keys in WEFT_API_KEYS");
    }
  }
  return absl::OkStatus();
}

std::vector<Flag> NetworkFlags(ServeOptions& options) {
  return {
      {"--host", "HOST", "The address to listen on [127.0.0.1]", Store(options.host, ParseText)},
      {"--grpc-port", "N", "The gRPC port; 0 picks a free one [50051]",
       Integer(options.grpc_port, 0, kMaxPort)},
      {.name = "--http-port",
       .value_name = "N",
       .help = "The port of OpenAI's API, /metrics, /healthz and /readyz [8000]",
       .set = Integer(options.http_port, 0, kMaxPort),
       .alias = "--port"},
      {"--admin-port", "N", "Moves the last three to a plaintext port of their own",
       Integer(options.admin_port, 0, kMaxPort)},
      OnOffFlag("--page", "Serve the web page at / [on]", options.has_page),
      {"--max-http-connections", "N", "Most connections to the HTTP port [8192]",
       Integer(options.http.max_connections, 4)},
      {"--http-timeout", "SECONDS",
       "Drop an HTTP connection that is idle or slow for this long [75]",
       Number(options.http.timeout_seconds, 0.1, kDay)},
      {"--keepalive", "SECONDS", "Ping a silent gRPC client this often [60]",
       Number(options.connections.keepalive_seconds, 0.1, kDay)},
      {"--max-connection-age", "SECONDS", "Ask a gRPC client to reconnect after this long [never]",
       Number(options.connections.max_age_seconds, 0.1, kDay)},

      ProtectingFileFlag("--tls-cert", "Serve TLS, with this PEM certificate chain",
                         options.security.tls_cert),
      ProtectingFileFlag("--tls-key", "The certificate's private key", options.security.tls_key),
      ProtectingFileFlag("--tls-client-ca", "Require a client certificate from these authorities",
                         options.security.tls_client_ca),
      ApiKeyFlag(options.security.api_key),
      ProtectingFileFlag("--api-keys", "Require one of the keys in this file, one a line",
                         options.security.api_key_file),
      {"--allowed-origins", "LIST", "Web pages that may call the HTTP port, or * [none]",
       Store(AppendTo(options.allowed_origins), ParseOrigins), Occurs::kAnyNumber},
      {"--allowed-hosts", "LIST", "Names that HTTP clients may call this server by, or *",
       Store(AppendTo(options.allowed_hosts), ParseHostNames), Occurs::kAnyNumber},
  };
}

std::vector<Flag> ServingFlags(ServeOptions& options) {
  GeneratorOptions& generator = options.loading.generator;
  return {
      {"--lora-folder", "FOLDER", "Let clients load and unload adapters from this folder [off]",
       Store(generator.adapters.folder, ParsePath)},
      {"--lora-memory", "MIB", "Memory for those adapters [a quarter of what is free, up to 4096]",
       Integer(generator.adapters.room_mebibytes, 0)},
      {"--max-queue", "N", "Most choices waiting; more are refused [1024]",
       Integer(generator.max_queue, 1)},
      {"--max-queue-tokens", "N", "Most prompt tokens waiting; more are refused [4194304]",
       Integer(generator.max_queue_tokens, 1)},

      {"--slow-reader-timeout", "SECONDS", "Drop a stream that is not read for this long [60]",
       Number(options.slow_reader_seconds, 0.1, kDay)},
      {"--stall-timeout", "SECONDS", "Fail liveness when a step takes this long [120]",
       Number(generator.stall_seconds, 0.001, kDay)},
      {"--drain-timeout", "SECONDS", "How long requests may go on after SIGTERM [60]",
       Number(options.drain_seconds, 0, kDay)},
      {"--metrics-prefix", "TEXT", "What metrics' names start with; vllm: for its tools [weft_]",
       Store(options.metrics_prefix, ParseMetricsPrefix)},
      {"--otlp-traces-endpoint", "URL", "Send a span for each request to this collector [none]",
       Store(options.traces_endpoint, ParseTraceEndpoint)},
      LogLevelFlag("The least that is logged [info]", options.log_level),
      OneOf("--log-format", "The form of a log line [text]", options.log_format,
            {{"text", LogFormat::kText}, {"json", LogFormat::kJson}}),
  };
}

}  // namespace

Command ServeCommand() {
  const auto options = std::make_shared<ServeOptions>();
  return {.name = "serve",
          .summary = "Serve a model over gRPC and HTTP",
          .examples =
              "  weft serve HuggingFaceTB/SmolLM2-135M-Instruct\n"
              "  weft serve ./my-gptq-model --device cuda --host 0.0.0.0 --log-format json",
          .flags = Joined({ModelFlags(options->loading), NetworkFlags(*options),
                           DeviceFlags(options->loading.generator), ServingFlags(*options)}),
          .prepare =
              [options](const std::vector<std::string>& unknown_variables) {
                StartServerLog(options->log_format, options->log_level);
                return RefuseMisspeltProtection(unknown_variables, options->security);
              },
          .run = [options] { return Serve(*options); }};
}

}  // namespace weft
