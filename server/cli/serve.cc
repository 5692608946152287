#include "server/cli/serve.h"

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <future>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "server/cli/descriptors.h"
#include "server/cli/models.h"
#include "server/grpc/grpc_server.h"
#include "server/http/admin_routes.h"
#include "server/http/http_server.h"
#include "server/openai/routes.h"
#include "server/service/service.h"

namespace weft {
namespace {

using std::chrono::milliseconds;

constexpr HttpLimits kAdminLimits = {.max_connections = 512, .max_body_bytes = 8 << 10};

// Blocks SIGTERM and SIGINT in this thread and in those that it starts, so that they are read here.
class StopSignals {
 public:
  StopSignals() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGTERM);
    sigaddset(&signals_, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  // Says whether one came. `timeout` is under a second.
  bool Wait(std::chrono::nanoseconds timeout) const {
    const timespec time = {.tv_sec = 0, .tv_nsec = timeout.count()};
    return sigtimedwait(&signals_, nullptr, &time) > 0;
  }

 private:
  sigset_t signals_;
};

std::string Address(const std::string& host, int port) {
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return is_ipv6 ? absl::StrCat("[", host, "]:", port) : absl::StrCat(host, ":", port);
}

absl::StatusOr<std::unique_ptr<HttpServer>> ListenHttp(const char* flag, const std::string& host,
                                                       int port, const Security* security,
                                                       const HttpLimits& limits,
                                                       HttpRoutes routes) {
  auto server = HttpServer::Start(host, port, security, limits, std::move(routes));
  if (server.ok()) return server;
  return absl::FailedPreconditionError(absl::StrCat("cannot listen on ", Address(host, port),
                                                    " (--host, ", flag,
                                                    "): ", server.status().message()));
}

struct Ports {
  std::unique_ptr<HttpServer> http;
  std::unique_ptr<HttpServer> admin;
  std::unique_ptr<GrpcServer> grpc;

  Fields Describe(const std::string& host) const {
    Fields fields = {{"grpc", Address(host, grpc->port())}, {"http", Address(host, http->port())}};
    if (admin) fields.push_back({"admin", Address(host, admin->port())});
    return fields;
  }
};

absl::StatusOr<Ports> Listen(Service& service, const Security& security,
                             const ServeOptions& options) {
  Ports ports;
  const HttpRoutes api = openai::Routes(service, security);
  WEFT_ASSIGN_OR_RETURN(
      ports.http, ListenHttp("--http-port", options.host, options.http_port, &security,
                             options.http, options.admin_port ? api : AdminRoutes(service, api)));
  if (options.admin_port) {
    WEFT_ASSIGN_OR_RETURN(ports.admin,
                          ListenHttp("--admin-port", options.host, *options.admin_port,
                                     /*security=*/nullptr, kAdminLimits, AdminRoutes(service)));
  }
  // A trial first: gRPC gives no reason when it cannot listen, and is content with any one of a
  // host's addresses.
  WEFT_RETURN_IF_ERROR(ListenHttp("--grpc-port", options.host, options.grpc_port,
                                  /*security=*/nullptr, kAdminLimits, AdminRoutes(service))
                           .status());
  const std::string address = Address(options.host, options.grpc_port);
  ports.grpc = GrpcServer::Start(service, security, address, options.connections);
  if (!ports.grpc) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot listen on ", address, " (--host, --grpc-port)"));
  }
  return ports;
}

absl::StatusOr<std::unique_ptr<Generator>> Load(const ServeOptions& options) {
  const bool allow_bar =
      options.log_format == LogFormat::kText && options.log_level <= LogLevel::kInfo;
  WEFT_ASSIGN_OR_RETURN(const ResolvedModel model,
                        FetchModel(options.model, {.allow_bar = allow_bar}));
  GeneratorOptions generator = options.generator;
  generator.folder = model.folder;
  if (generator.served_name.empty()) generator.served_name = model.name;
  return Generator::Load(generator);
}

absl::StatusOr<std::unique_ptr<Generator>> LoadOrExit(const ServeOptions& options,
                                                      const StopSignals& signals) {
  auto loading = std::async(std::launch::async, [&options] { return Load(options); });
  while (loading.wait_for(milliseconds(20)) != std::future_status::ready) {
    if (!signals.Wait(milliseconds(0))) continue;
    // Loading cannot be interrupted, and nothing is lost: no request was admitted, and a download
    // resumes where it ended.
    Log(LogLevel::kInfo, "stopped while loading");
    std::_Exit(EXIT_SUCCESS);
  }
  return loading.get();
}

// After a device failure or a stall the process stays, so that probes and logs can tell what
// happened.
void ServeUntilSignal(const Service& service, GrpcServer& grpc, const StopSignals& signals) {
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
  } while (!signals.Wait(milliseconds(200)));
}

// The engine stops between steps. If one hangs, leaving closes the connections, which tells the
// clients UNAVAILABLE as well.
void AbortRequestsOrExit(Service& service) {
  const auto aborting = std::async(std::launch::async, [&service] { service.AbortRequests(); });
  if (aborting.wait_for(std::chrono::seconds(5)) == std::future_status::ready) return;
  Log(LogLevel::kWarning, "stopped in the middle of a step");
  std::_Exit(EXIT_SUCCESS);
}

// A second signal cuts it short.
void Drain(Service& service, GrpcServer& grpc, const StopSignals& signals, double seconds) {
  service.BeginDrain();
  grpc.RefreshHealth();
  Log(LogLevel::kInfo, "draining", {{"requests", service.admitted()}});
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (service.admitted() > 0 && std::chrono::steady_clock::now() < deadline) {
    if (signals.Wait(milliseconds(10))) break;
  }
  if (const int left = service.admitted(); left > 0) {
    Log(LogLevel::kWarning, "aborting", {{"requests", left}});
  }
  AbortRequestsOrExit(service);
}

}  // namespace

absl::Status Serve(const ServeOptions& options) {
  const StopSignals signals;
  std::signal(SIGPIPE, SIG_IGN);  // The log's reader may go away.
  AllowAllDescriptors();
  ConfigureLogging(options.log_format, options.log_level);
  {
    WEFT_ASSIGN_OR_RETURN(const auto security, Security::Open(options.security));
    Service service(
        {.max_queue = options.generator.max_queue,
         .max_queue_tokens = options.generator.max_queue_tokens,
         .slow_reader_timeout = std::chrono::duration<double>(options.slow_reader_seconds)},
        options.metrics_prefix);
    WEFT_ASSIGN_OR_RETURN(const Ports ports, Listen(service, *security, options));
    Fields fields = ports.Describe(options.host);
    Log(LogLevel::kInfo, "listening", fields);

    WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Generator> generator, LoadOrExit(options, signals));
    fields.push_back({"model", generator->info().name});
    service.SetReady(std::move(generator));
    Log(LogLevel::kInfo, "ready", fields);

    ServeUntilSignal(service, *ports.grpc, signals);
    Drain(service, *ports.grpc, signals, options.drain_seconds);
  }
  Log(LogLevel::kInfo, "stopped");
  return absl::OkStatus();
}

}  // namespace weft
