#include "server/tracing/settings.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "server/log/log.h"
#include "server/net/url.h"

namespace weft {
namespace {

constexpr char kGrpcMethod[] = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
constexpr char kHttpRoute[] = "/v1/traces";
constexpr int kGrpcPort = 4317;

struct Variable {
  explicit Variable(std::string full_name) : name(std::move(full_name)) {
    if (const char* text = std::getenv(name.c_str()))
      value = std::string(absl::StripAsciiWhitespace(text));
  }

  // Its value may hold a key, and so stays out of the log.
  void Reject(const char* expected) const {
    Log(LogLevel::kWarning, "ignoring a variable", {{"name", name}, {"expected", expected}});
  }

  std::string word() const { return absl::AsciiStrToLower(value); }

  double Number(double usual, double least, double most) const {
    double number = 0;
    if (absl::SimpleAtod(value, &number) && number >= least && number <= most) return number;
    if (!value.empty()) Reject(absl::StrCat("a number from ", least, " to ", most).c_str());
    return usual;
  }

  std::chrono::milliseconds Milliseconds(double usual) const {
    return std::chrono::milliseconds(static_cast<int>(Number(usual, 1, 3.6e6)));
  }

  // "a=1,b=2", whose values are percent-encoded.
  TraceSettings::Pairs Pairs() const {
    TraceSettings::Pairs pairs;
    for (const absl::string_view item : absl::StrSplit(value, ',', absl::SkipWhitespace())) {
      const std::pair<std::string, std::string> parts =
          absl::StrSplit(item, absl::MaxSplits('=', 1));
      const auto& [key, text] =
          pairs.emplace_back(absl::StripAsciiWhitespace(parts.first),
                             PercentDecoded(std::string(absl::StripAsciiWhitespace(parts.second))));
      if (key.empty() || !absl::StrContains(item, '=') ||
          std::ranges::any_of(key + text, absl::ascii_iscntrl)) {
        Reject("KEY=VALUE, with commas between several");
        return {};
      }
    }
    return pairs;
  }

  std::string name;
  std::string value;
};

// The variable for traces goes before that for all signals.
Variable ExporterVariable(const char* ending) {
  Variable own(absl::StrCat("OTEL_EXPORTER_OTLP_TRACES_", ending));
  return own.value.empty() ? Variable(absl::StrCat("OTEL_EXPORTER_OTLP_", ending)) : own;
}

bool UsesGrpc(const Url& endpoint) {
  const Variable protocol = ExporterVariable("PROTOCOL");
  if (endpoint.scheme == "grpc" || protocol.word() == "grpc") return true;
  if (protocol.word() == "http/protobuf") return false;
  if (!protocol.value.empty()) protocol.Reject("grpc or http/protobuf");
  return endpoint.port == kGrpcPort;
}

// False if there is none to use.
bool ReadEndpoint(const std::string& flag, TraceSettings& settings) {
  const Variable variable = ExporterVariable("ENDPOINT");
  std::string text = flag.empty() ? variable.value : flag;
  if (text.empty()) return false;
  if (!ParseTraceEndpoint(text).ok()) {
    variable.Reject("a URL such as http://collector:4318");
    return false;
  }
  const Url url = Url::Parse(text).value_or(Url());
  settings.is_grpc = UsesGrpc(url);
  if (url.scheme.empty() || url.scheme == "grpc") {
    // With no word on it, OpenTelemetry's exporters use TLS, and vLLM's grpc:// is plaintext here.
    const bool is_plain = url.scheme == "grpc" || ExporterVariable("INSECURE").word() == "true";
    text = absl::StrCat(is_plain ? "http://" : "https://", url.host_and_port(), url.path);
  }
  const bool is_whole = flag.empty() ? absl::StrContains(variable.name, "TRACES") : url.path != "/";
  const std::string ending = settings.is_grpc ? kGrpcMethod : kHttpRoute;
  settings.url =
      is_whole && !settings.is_grpc ? text : absl::StrCat(absl::StripSuffix(text, "/"), ending);
  return true;
}

void ReadSampler(TraceSettings& settings) {
  const Variable sampler("OTEL_TRACES_SAMPLER");
  const std::string word = sampler.word();
  absl::string_view kind = word;
  const bool follows_parent = absl::ConsumePrefix(&kind, "parentbased_");
  if (kind == "traceidratio") {
    settings.share = Variable("OTEL_TRACES_SAMPLER_ARG").Number(1, 0, 1);
  } else if (kind == "always_on" || kind == "always_off") {
    settings.share = kind == "always_on" ? 1 : 0;
  } else {
    if (!word.empty()) sampler.Reject("[parentbased_]always_on, always_off or traceidratio");
    return;
  }
  settings.follows_parent = follows_parent;
}

TraceSettings::Pairs ReadResource() {
  TraceSettings::Pairs resource = Variable("OTEL_RESOURCE_ATTRIBUTES").Pairs();
  const auto is_name = [](const auto& pair) { return pair.first == "service.name"; };
  const std::string name = Variable("OTEL_SERVICE_NAME").value;
  if (!name.empty()) std::erase_if(resource, is_name);
  if (std::ranges::none_of(resource, is_name)) {
    resource.emplace_back("service.name", name.empty() ? "weft" : name);
  }
  return resource;
}

}  // namespace

std::optional<TraceSettings> TraceSettings::Read(const std::string& endpoint) {
  const std::string exporters = Variable("OTEL_TRACES_EXPORTER").word();
  const bool is_off = Variable("OTEL_SDK_DISABLED").word() == "true" ||
                      (!exporters.empty() && !absl::StrContains(exporters, "otlp"));
  TraceSettings settings;
  if ((is_off && endpoint.empty()) || !ReadEndpoint(endpoint, settings)) return std::nullopt;
  settings.headers = ExporterVariable("HEADERS").Pairs();
  settings.ca_file = ExporterVariable("CERTIFICATE").value;
  if (settings.ca_file.empty()) settings.ca_file = Variable("SSL_CERT_FILE").value;
  settings.client_cert = ExporterVariable("CLIENT_CERTIFICATE").value;
  settings.client_key = ExporterVariable("CLIENT_KEY").value;
  settings.timeout = ExporterVariable("TIMEOUT").Milliseconds(10'000);
  settings.resource = ReadResource();
  ReadSampler(settings);
  settings.delay = Variable("OTEL_BSP_SCHEDULE_DELAY").Milliseconds(5000);
  settings.most_queued = static_cast<int>(Variable("OTEL_BSP_MAX_QUEUE_SIZE").Number(2048, 1, 1e6));
  return settings;
}

absl::StatusOr<std::string> ParseTraceEndpoint(const std::string& text) {
  const std::optional<Url> url = Url::Parse(text);
  for (const char* scheme : {"", "http", "https", "grpc"}) {
    if (url && url->scheme == scheme) return text;
  }
  return absl::InvalidArgumentError("a URL such as http://collector:4318 or grpc://collector:4317");
}

}  // namespace weft
