#include "server/cli/serve.h"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <future>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "server/anthropic/routes.h"
#include "server/cli/stop_signals.h"
#include "server/grpc/grpc_server.h"
#include "server/http/admin_routes.h"
#include "server/http/http_server.h"
#include "server/net/address.h"
#include "server/net/descriptors.h"
#include "server/openai/routes.h"
#include "server/service/service.h"
#include "server/tracing/tracer.h"
#include "server/web/routes.h"

namespace weft {
namespace {

using std::chrono::milliseconds;

constexpr HttpLimits kAdminLimits = {.max_connections = 512, .max_body_bytes = 8 << 10};

// Leaves a quarter of the descriptors to the other ports, so that HTTP clients cannot starve them.
HttpLimits FitToDescriptors(HttpLimits limits) {
  const int most = DescriptorLimit() / 4 * 3;
  if (limits.max_connections <= most) return limits;
  Log(LogLevel::kWarning, "the limit on open files lowers --max-http-connections",
      {{"open_files", DescriptorLimit()}, {"connections", most}});
  limits.max_connections = most;
  return limits;
}

// A server that other machines reach goes by names that it cannot know, so there the Host header is
// checked only on request.
BrowserGuard GuardFor(const ServeOptions& options) {
  const bool relies_on_loopback = !options.security.has_keys() && ResolvesToLoopback(options.host);
  BrowserGuard guard = {.origins = options.allowed_origins,
                        .hosts = options.allowed_hosts,
                        .checks_host = relies_on_loopback || !options.allowed_hosts.empty()};
  guard.hosts.push_back(absl::AsciiStrToLower(options.host));
  return guard;
}

struct Ports {
  std::unique_ptr<HttpServer> http;
  std::unique_ptr<HttpServer> admin;
  std::unique_ptr<GrpcServer> grpc;

  Fields Describe(const std::string& host) const {
    Fields fields = {{"grpc", HostAndPort(host, grpc->port())},
                     {"http", HostAndPort(host, http->port())}};
    if (admin) fields.push_back({"admin", HostAndPort(host, admin->port())});
    return fields;
  }
};

absl::StatusOr<Ports> Listen(Service& service, const Security& security,
                             const ServeOptions& options) {
  const std::string& host = options.host;
  const auto cannot_listen = [&host](const char* flag, int port, const absl::Status& cause) {
    return absl::FailedPreconditionError(absl::StrCat("cannot listen on ", HostAndPort(host, port),
                                                      " (--host, ", flag, "): ", cause.message()));
  };
  const BrowserGuard guard = GuardFor(options);
  Ports ports;

  auto grpc = GrpcServer::Start(service, security, host, options.grpc_port, options.connections);
  if (!grpc.ok()) return cannot_listen("--grpc-port", options.grpc_port, grpc.status());
  ports.grpc = *std::move(grpc);

  HttpRoutes api = anthropic::Routes(service, security, openai::Routes(service, security));
  api = HealthRoute(service, ports.grpc->port(), api);
  if (options.has_page) api = web::Routes(service, security, api);
  auto http = HttpServer::Start(
      host, options.http_port,
      {FitToDescriptors(options.http), guard, &security, anthropic::RewordRefusal},
      options.admin_port ? api : AdminRoutes(service, security, api));
  if (!http.ok()) return cannot_listen("--http-port", options.http_port, http.status());
  ports.http = *std::move(http);

  if (options.admin_port) {
    HttpLimits limits = kAdminLimits;
    limits.max_connections = std::min(limits.max_connections, DescriptorLimit() / 8);
    auto admin = HttpServer::Start(host, *options.admin_port, {limits, guard},
                                   AdminRoutes(service, security));
    if (!admin.ok()) return cannot_listen("--admin-port", *options.admin_port, admin.status());
    ports.admin = *std::move(admin);
  }

  return ports;
}

absl::StatusOr<std::unique_ptr<Generator>> LoadOrExit(const ServeOptions& options,
                                                      StopSignals& signals) {
  const bool allow_bar =
      options.log_format == LogFormat::kText && options.log_level <= LogLevel::kInfo;
  auto loading = std::async(std::launch::async, LoadGenerator, options.loading, allow_bar);
  while (loading.wait_for(milliseconds(20)) != std::future_status::ready) {
    if (!signals.Await(1, milliseconds(0))) continue;
    // Loading cannot be interrupted, and nothing is lost: no request was admitted, and a download
    // resumes where it ended.
    Log(LogLevel::kInfo, "stopped while loading");
    ExitAtOnce();
  }
  return loading.get();
}

// After a device failure or a stall the process stays, so that probes and logs can tell what
// happened.
void ServeUntilSignal(const Service& service, GrpcServer& grpc, StopSignals& signals) {
  bool alive = true;
  do {
    grpc.RefreshHealth();
    const absl::Status liveness = service.liveness();
    if (std::exchange(alive, liveness.ok()) == liveness.ok()) continue;
    if (alive) {
      Log(LogLevel::kInfo, "serving again");
    } else {
      Log(LogLevel::kError, "no longer serving", {{"cause", std::string(liveness.message())}});
    }
  } while (!signals.Await(1, milliseconds(200)));
}

// A second signal cuts it short.
void Drain(Service& service, GrpcServer& grpc, StopSignals& signals, double seconds) {
  service.BeginDrain();
  grpc.RefreshHealth();
  Log(LogLevel::kInfo, "draining", {{"requests", service.admitted()}});
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (service.admitted() > 0 && std::chrono::steady_clock::now() < deadline) {
    if (signals.Await(2, milliseconds(10))) break;
  }
  if (const int left = service.admitted(); left > 0) {
    Log(LogLevel::kWarning, "aborting", {{"requests", left}});
  }
  signals.EndDrain();
  service.AbortRequests();
}

}  // namespace

absl::Status Serve(const ServeOptions& options) {
  StopSignals& signals = StopSignals::Watch(options.drain_seconds);
  std::signal(SIGPIPE, SIG_IGN);
  // Sent by a closed terminal, or by log rotation. Files are read again without being asked.
  std::signal(SIGHUP, SIG_IGN);
  AllowAllDescriptors();
  {
    WEFT_ASSIGN_OR_RETURN(const auto security, Security::Open(options.security));
    std::optional<Tracer> tracer;
    if (auto settings = TraceSettings::Read(options.traces_endpoint)) {
      tracer.emplace(*std::move(settings), Version());
    }
    Service service(
        {.max_queue = options.loading.generator.max_queue,
         .max_queue_tokens = options.loading.generator.max_queue_tokens,
         .slow_reader_timeout = std::chrono::duration<double>(options.slow_reader_seconds),
         .tracer = tracer ? &*tracer : nullptr},
        options.metrics_prefix);
    WEFT_ASSIGN_OR_RETURN(const Ports ports, Listen(service, *security, options));
    Fields fields = ports.Describe(options.host);
    Log(LogLevel::kInfo, "listening", fields);

    WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Generator> generator, LoadOrExit(options, signals));
    fields.push_back({"model", generator->info().name});
    if (options.has_page) {
      fields.push_back({"page", absl::StrCat(security->tls() ? "https://" : "http://",
                                             HostAndPort(options.host, ports.http->port()), "/")});
    }
    service.SetReady(std::move(generator));
    Log(LogLevel::kInfo, "ready", fields);

    ServeUntilSignal(service, *ports.grpc, signals);
    Drain(service, *ports.grpc, signals, options.drain_seconds);
  }
  Log(LogLevel::kInfo, "stopped");
  return absl::OkStatus();
}

}  // namespace weft
