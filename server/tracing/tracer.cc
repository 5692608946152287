#include "server/tracing/tracer.h"

#include <curl/curl.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>
#include <vector>

#include "otlp/traces.pb.h"
#include "server/json/writer.h"
#include "server/tracing/collector.h"

namespace weft {
namespace {

constexpr int kMostBatchSpans = 512;
constexpr auto kLastExport = std::chrono::seconds(1);

// Protobuf's strings must be valid UTF-8, or the collector refuses the whole batch.
void SetAttribute(const Field& field, otlp::Attribute& attribute) {
  attribute.set_key(ValidUtf8(field.name));
  otlp::Value& value = *attribute.mutable_value();
  if (const auto* text = std::get_if<std::string>(&field.value)) {
    value.set_text(ValidUtf8(*text));
  } else if (const auto* whole = std::get_if<int64_t>(&field.value)) {
    value.set_integer(*whole);
  } else {
    value.set_number(std::get<double>(field.value));
  }
}

uint64_t UnixNanoseconds(std::chrono::system_clock::time_point time) {
  return std::chrono::nanoseconds(time.time_since_epoch()).count();
}

}  // namespace

Tracer::Tracer(TraceSettings settings, std::string version)
    : settings_(std::move(settings)),
      version_(std::move(version)),
      batch_size_(std::min(settings_.most_queued, kMostBatchSpans)) {
  curl_global_init(CURL_GLOBAL_DEFAULT);
  std::random_device device;
  std::seed_seq seeds = {device(), device(), device(), device()};
  random_.seed(seeds);
  thread_ = std::thread(&Tracer::Run, this);
}

Tracer::~Tracer() {
  {
    const std::lock_guard lock(mutex_);
    deadline_ = Clock::now() + kLastExport;
  }
  changed_.notify_one();
  thread_.join();
}

void Tracer::Add(Span span) {
  const std::lock_guard lock(mutex_);
  std::string trace_id = span.parent ? span.parent->trace_id : RandomId(16);
  Sampled one = {std::move(span), std::move(trace_id), RandomId(8),
                 std::chrono::system_clock::now()};
  if (!IsSampled(one)) return;
  if (std::ssize(queue_) >= settings_.most_queued) {
    ++dropped_;
    return;
  }
  queue_.push_back(std::move(one));
  if (queue_.size() == batch_size_) changed_.notify_one();
}

std::string Tracer::RandomId(size_t bytes) {
  std::string id(bytes, '\0');
  for (char& byte : id) byte = static_cast<char>(random_());
  return id;
}

bool Tracer::IsSampled(const Sampled& one) const {
  if (one.span.parent && settings_.follows_parent) return one.span.parent->is_sampled;
  // An id's last 7 bytes are its random ones. So every replica decides alike for one trace.
  double place = 0;
  for (const unsigned char byte : one.trace_id.substr(9, 6)) place = 256 * place + byte;
  return std::ldexp(place, -48) < settings_.share;
}

void Tracer::Run() {
  const auto is_late = [this] { return deadline_ && Clock::now() > *deadline_; };
  const auto gives_up = [&] {
    const std::lock_guard lock(mutex_);
    return is_late();
  };
  bool is_failing = false;
  std::unique_lock lock(mutex_);
  while (!is_late() && !(deadline_ && queue_.empty())) {
    changed_.wait_for(lock, settings_.delay,
                      [this] { return deadline_ || queue_.size() >= batch_size_; });
    if (queue_.empty()) continue;
    const auto end = queue_.begin() + static_cast<int>(std::min(queue_.size(), batch_size_));
    const std::vector<Sampled> batch(std::make_move_iterator(queue_.begin()),
                                     std::make_move_iterator(end));
    queue_.erase(queue_.begin(), end);
    lock.unlock();

    const absl::Status status = SendToCollector(settings_, Serialize(batch), gives_up);
    if (!status.ok()) dropped_ += std::ssize(batch);
    if (!status.ok() && !is_failing) {
      Log(LogLevel::kWarning, "dropping spans", {{"cause", std::string(status.message())}});
    } else if (status.ok() && is_failing) {
      Log(LogLevel::kInfo, "exporting spans again");
    }
    is_failing = !status.ok();
    lock.lock();
  }
}

std::string Tracer::Serialize(std::span<const Sampled> batch) const {
  otlp::ExportRequest request;
  otlp::ResourceSpans& all = *request.add_resource_spans();
  for (const auto& [name, value] : settings_.resource) {
    SetAttribute({name, value}, *all.mutable_resource()->add_attributes());
  }
  otlp::ScopeSpans& scope = *all.add_scope_spans();
  scope.mutable_scope()->set_name("weft");
  scope.mutable_scope()->set_version(version_);
  for (const auto& [span, trace_id, span_id, end] : batch) {
    otlp::Span& out = *scope.add_spans();
    out.set_trace_id(trace_id);
    out.set_span_id(span_id);
    if (span.parent) out.set_parent_span_id(span.parent->span_id);
    out.set_name(ValidUtf8(span.name));
    out.set_kind(otlp::Span::KIND_SERVER);
    out.set_start_unix_nanoseconds(UnixNanoseconds(end - span.duration));
    out.set_end_unix_nanoseconds(UnixNanoseconds(end));
    if (span.has_failed) out.mutable_status()->set_code(otlp::Span::Status::CODE_ERROR);
    for (const Field& field : span.attributes) SetAttribute(field, *out.add_attributes());
    if (span.finish_reasons.empty()) continue;
    otlp::Attribute& reasons = *out.add_attributes();
    reasons.set_key("gen_ai.response.finish_reasons");
    for (const std::string_view reason : span.finish_reasons) {
      reasons.mutable_value()->mutable_list()->add_values()->set_text(std::string(reason));
    }
  }
  return request.SerializeAsString();
}

}  // namespace weft
