// Any server of OpenAI's API, through libcurl.
#include <curl/curl.h>

#include <chrono>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "runtime/base/json.h"
#include "runtime/base/status.h"
#include "server/bench/target.h"
#include "server/grpc/client.h"
#include "server/json/writer.h"
#include "server/net/url.h"
#include "server/security/api_keys.h"

namespace weft::bench {
namespace {

constexpr size_t kMaxReplyBytes = 4 << 20;  // Of an event, or of a reply that is no stream.
constexpr size_t kMaxQuotedBytes = 300;
constexpr long kConnectSeconds = 10;
constexpr long kSilenceSeconds = 600;

// Servers differ in where they put it.
std::string ErrorMessage(const std::string& body) {
  std::string message = body.substr(0, kMaxQuotedBytes);
  if (const auto reply = JsonField::Parse(body, ""); reply.ok()) {
    (*reply)["message"].Read(message);
    (*reply)["error"]["message"].Read(message);
  }
  return message;
}

// Reads the server-sent events of one reply.
class EventReader {
 public:
  explicit EventReader(const std::function<void()>& on_tokens) : on_tokens_(on_tokens) {}

  // Removes the whole lines from `bytes`.
  void Consume(std::string& bytes) {
    for (size_t end = 0; (end = bytes.find('\n')) != std::string::npos; bytes.erase(0, end + 1)) {
      if (!bytes.starts_with("data:")) continue;
      std::string data = bytes.substr(5, end - 5);
      absl::StripAsciiWhitespace(&data);
      if (!data.empty() && data != "[DONE]") status_.Update(Read(data));
    }
  }

  // With no word from the server, a chunk counts as a token.
  absl::StatusOr<Usage> Finish(const Job& job) const {
    WEFT_RETURN_IF_ERROR(status_);
    if (!has_finished_) return absl::InternalError("the reply is not a whole stream of events");
    const auto* ids = std::get_if<TokenIds>(&job.prompt);
    return usage_.value_or(Usage{ids ? static_cast<int>(ids->size()) : 0, 0, chunks_});
  }

 private:
  absl::Status Read(const std::string& data) {
    WEFT_ASSIGN_OR_RETURN(const JsonField event, JsonField::Parse(data, "an event"));
    if (event["error"].is_set()) return absl::InternalError(ErrorMessage(data));
    if (const JsonField usage = event["usage"]; usage.is_set()) {
      usage_ = {usage["prompt_tokens"].Or(0), usage["prompt_tokens_details"]["cached_tokens"].Or(0),
                usage["completion_tokens"].Or(0)};
    }
    const JsonField choice = event["choices"].item(0);
    if (!choice.is_set()) return event.status();
    const JsonField delta = choice["delta"];
    const bool is_last = !choice["finish_reason"].is_empty();
    has_finished_ |= is_last;
    // A token may have no text. But servers also send the role, and the end, with no token.
    const bool has_text = !choice["text"].is_empty() || !delta["content"].is_empty();
    if (has_text || (chunks_ == 0 ? is_last || !delta["role"].is_set() : !is_last)) {
      ++chunks_;
      on_tokens_();
    }
    return event.status();
  }

  const std::function<void()>& on_tokens_;
  absl::Status status_;
  std::optional<Usage> usage_;
  int chunks_ = 0;
  bool has_finished_ = false;
};

struct Transfer {
  CURL* curl;
  EventReader* events;
  std::stop_token stop;
  std::string body;

  long http_status() const {
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

  static int IsStopped(void* data, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    return static_cast<Transfer*>(data)->stop.stop_requested() ? 1 : 0;
  }

  static size_t Receive(char* bytes, size_t /*one*/, size_t size, void* data) {
    Transfer& self = *static_cast<Transfer*>(data);
    self.body.append(bytes, size);
    if (self.events && self.http_status() == 200) self.events->Consume(self.body);
    return self.body.size() <= kMaxReplyBytes ? size : 0;
  }
};

class OpenAi final : public Target {
 public:
  OpenAi(OpenAiOptions options, ClientOptions client)
      : options_(std::move(options)), client_(std::move(client)) {
    curl_global_init(CURL_GLOBAL_DEFAULT);
    const char* system_bundle = std::getenv("SSL_CERT_FILE");
    ca_file_ = client_.ca_cert.empty() && system_bundle ? system_bundle : client_.ca_cert;
    std::string& url = options_.url;
    if (url.find("://") == std::string::npos)
      url.insert(0, client_.uses_tls() ? "https://" : "http://");
    while (url.ends_with('/')) url.pop_back();
    if (url.find('/', url.find("://") + 3) == std::string::npos) url += "/v1";

    curl_slist* headers = curl_slist_append(nullptr, "Content-Type: application/json");
    headers = curl_slist_append(headers, "Expect:");  // It would add a round trip.
    if (!client_.api_key.empty()) {
      headers = curl_slist_append(headers, ("Authorization: Bearer " + client_.api_key).c_str());
    }
    headers_.reset(headers, curl_slist_free_all);
  }

  absl::Status Connect() {
    const auto give_up =
        std::chrono::steady_clock::now() + std::chrono::duration<double>(client_.wait_seconds);
    absl::StatusOr<std::string> body = Send("/models", "", nullptr);
    while (absl::IsUnavailable(body.status()) && std::chrono::steady_clock::now() < give_up) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      body = Send("/models", "", nullptr);
    }
    info_.model = options_.model;
    if (absl::IsNotFound(body.status()) && !info_.model.empty()) return absl::OkStatus();
    WEFT_RETURN_IF_ERROR(body.status());
    WEFT_ASSIGN_OR_RETURN(const JsonField list, JsonField::Parse(*body, options_.url + "/models"));
    for (size_t index = 0; index < list["data"].size(); ++index) {
      const JsonField model = list["data"].item(index);
      if (info_.model.empty()) model["id"].Read(info_.model);
      if (model["id"].Or(std::string()) != info_.model) continue;
      model["max_model_len"].Read(info_.context_limit);
      model["vocab_size"].Read(info_.vocabulary);
    }
    if (!info_.model.empty()) return absl::OkStatus();
    return absl::NotFoundError(options_.url + "/models lists no model; name one with --model");
  }

  TargetInfo info() const override { return info_; }

  absl::StatusOr<Usage> Run(const Job& job, const std::function<void()>& on_tokens) override {
    EventReader events(on_tokens);
    const bool is_chat = std::holds_alternative<Chat>(job.prompt);
    WEFT_RETURN_IF_ERROR(
        Send(is_chat ? "/chat/completions" : "/completions", BodyOf(job), &events, job.stop)
            .status());
    return events.Finish(job);
  }

 private:
  using Handle = std::shared_ptr<CURL>;

  std::string BodyOf(const Job& job) const {
    Json body = Json::Object().Add("model", info_.model);
    if (const auto* ids = std::get_if<TokenIds>(&job.prompt)) {
      body.Add("prompt", Json::ListOf(*ids));
    } else if (const auto* text = std::get_if<std::string>(&job.prompt)) {
      body.Add("prompt", *text);
    } else {
      Json messages = Json::List();
      for (const ChatMessage& turn : std::get<Chat>(job.prompt).messages) {
        messages.Add(Json::Object().Add("role", turn.role).Add("content", turn.content));
      }
      body.Add("messages", messages);
    }
    body.Add("max_tokens", job.output_tokens).Add("temperature", 0).Add("stream", true);
    body.Add("stream_options", Json::Object().Add("include_usage", true));
    if (!options_.standard_fields) body.Add("ignore_eos", true).Add("cache_salt", job.cache_salt);
    return body.text();
  }

  // A handle keeps its connection, so the last one used is taken first.
  Handle Borrow() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return NewHandle();
    Handle handle = std::move(idle_.back());
    idle_.pop_back();
    return handle;
  }

  Handle NewHandle() const {
    Handle handle(curl_easy_init(), curl_easy_cleanup);
    CURL* curl = handle.get();
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kSilenceSeconds);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers_.get());
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Transfer::Receive);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, Transfer::IsStopped);
    if (IsLoopback(options_.url.substr(options_.url.find("://") + 3))) {
      curl_easy_setopt(curl, CURLOPT_PROXY, "");
    }
    for (const auto& [option, path] : {std::pair{CURLOPT_CAINFO, ca_file_},
                                       {CURLOPT_SSLCERT, client_.client_cert},
                                       {CURLOPT_SSLKEY, client_.client_key}}) {
      if (!path.empty()) curl_easy_setopt(curl, option, path.c_str());
    }
    return handle;
  }

  // A GET if there is no body. Gives what `events` does not take.
  absl::StatusOr<std::string> Send(const char* path, const std::string& body, EventReader* events,
                                   const std::stop_token& stop = {}) {
    const std::string url = options_.url + path;
    const Handle handle = Borrow();
    Transfer transfer = {handle.get(), events, stop};
    curl_easy_setopt(transfer.curl, CURLOPT_URL, url.c_str());
    curl_easy_setopt(transfer.curl, CURLOPT_WRITEDATA, &transfer);
    curl_easy_setopt(transfer.curl, CURLOPT_XFERINFODATA, &transfer);
    curl_easy_setopt(transfer.curl, CURLOPT_POSTFIELDS, body.c_str());
    if (body.empty()) curl_easy_setopt(transfer.curl, CURLOPT_HTTPGET, 1L);
    const CURLcode result = curl_easy_perform(transfer.curl);
    const long status = transfer.http_status();
    {
      const std::lock_guard lock(mutex_);
      idle_.push_back(handle);
    }
    if (result != CURLE_OK) {
      // That is what curl makes of a greeting in HTTP/2.
      const char* advice =
          result == CURLE_UNSUPPORTED_PROTOCOL ? "; a gRPC port takes --address" : "";
      return absl::UnavailableError(absl::StrCat(url, ": ", curl_easy_strerror(result), advice));
    }
    if (status == 200) return std::move(transfer.body);
    const std::string message =
        absl::StrCat(url, " gave ", status, ": ", ErrorMessage(transfer.body),
                     status == 401 ? " (--api-key)" : "");
    if (status == 404) return absl::NotFoundError(message);
    if (status == 429) return absl::ResourceExhaustedError(message);
    return status == 503 ? absl::UnavailableError(message) : absl::UnknownError(message);
  }

  OpenAiOptions options_;
  const ClientOptions client_;
  std::shared_ptr<curl_slist> headers_;
  std::string ca_file_;
  TargetInfo info_;
  std::mutex mutex_;
  std::vector<Handle> idle_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Target>> OpenAiTarget(const OpenAiOptions& options,
                                                     const ClientOptions& client) {
  if (!client.api_key.empty() && !IsWellFormedApiKey(client.api_key)) {
    return absl::InvalidArgumentError("--api-key must be printable ASCII with no space");
  }
  auto target = std::make_unique<OpenAi>(options, client);
  WEFT_RETURN_IF_ERROR(target->Connect());
  return target;
}

}  // namespace weft::bench
