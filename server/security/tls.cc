#include "server/security/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"

namespace weft {
namespace {

using Certificate = std::shared_ptr<X509>;

// Also empties this thread's queue of OpenSSL errors.
absl::Status Refusal(const FileText& file, const std::string& problem) {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  return absl::InvalidArgumentError(
      absl::StrCat(file.path, ": ", problem, reason ? absl::StrCat(" (", reason, ")") : ""));
}

std::shared_ptr<BIO> Reader(const FileText& file) {
  return {BIO_new_mem_buf(file.text.c_str(), -1), BIO_free};
}

// Otherwise OpenSSL would ask at the terminal.
int NoPassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

absl::StatusOr<std::vector<Certificate>> ReadCertificates(const FileText& file) {
  const std::shared_ptr<BIO> reader = Reader(file);
  std::vector<Certificate> certificates;
  while (X509* next = PEM_read_bio_X509(reader.get(), nullptr, NoPassphrase, nullptr)) {
    certificates.emplace_back(next, X509_free);
  }
  const bool at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  if (certificates.empty() || !at_end) return Refusal(file, "it must hold PEM certificates");
  ERR_clear_error();
  return certificates;
}

absl::Status UseIdentity(SSL_CTX* context, const FileText& chain, const FileText& key) {
  WEFT_ASSIGN_OR_RETURN(const std::vector<Certificate> certificates, ReadCertificates(chain));
  bool usable = SSL_CTX_use_certificate(context, certificates.front().get()) == 1;
  for (size_t index = 1; index < certificates.size(); ++index) {
    usable &= SSL_CTX_add1_chain_cert(context, certificates[index].get()) == 1;
  }
  if (!usable) return Refusal(chain, "the certificates cannot be used");

  const std::shared_ptr<EVP_PKEY> secret(
      PEM_read_bio_PrivateKey(Reader(key).get(), nullptr, NoPassphrase, nullptr), EVP_PKEY_free);
  if (!secret) return Refusal(key, "it must hold a PEM private key with no passphrase");
  if (SSL_CTX_use_PrivateKey(context, secret.get()) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    return Refusal(key, "it is not the key of " + chain.path);
  }
  return absl::OkStatus();
}

absl::Status RequirePeerFrom(SSL_CTX* context, const FileText& authorities) {
  WEFT_ASSIGN_OR_RETURN(const std::vector<Certificate> certificates, ReadCertificates(authorities));
  for (const Certificate& certificate : certificates) {
    if (X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate.get()) != 1 ||
        SSL_CTX_add_client_CA(context, certificate.get()) != 1) {
      return Refusal(authorities, "the certificates cannot be used");
    }
  }
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  // Without one, OpenSSL fails a verified client that tries to resume its session.
  constexpr unsigned char kSessionContext = 1;
  SSL_CTX_set_session_id_context(context, &kSessionContext, sizeof kSessionContext);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Tls>> Tls::Parse(const std::vector<FileText>& files) {
  const FileText& chain = files[0];
  const FileText& key = files[1];
  const FileText& authorities = files[2];
  ERR_clear_error();
  std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  if (!context) return absl::InternalError("OpenSSL cannot make a TLS context");
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  if (chain.given()) WEFT_RETURN_IF_ERROR(UseIdentity(context.get(), chain, key));
  if (authorities.given()) WEFT_RETURN_IF_ERROR(RequirePeerFrom(context.get(), authorities));
  return std::make_shared<const Tls>(
      Tls{chain.text, key.text, authorities.text, std::move(context)});
}

}  // namespace weft
