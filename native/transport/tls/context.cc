#include "transport/tls/context.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include <stdexcept>
#include <vector>

namespace ringlane {
namespace {

using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;

Bio Reader(const std::string& pem) { return {BIO_new_mem_buf(pem.data(), pem.size()), BIO_free}; }

void Require(bool ok, const std::string& problem) {
  if (!ok) throw std::invalid_argument(problem + " (" + TakeTlsError() + ")");
}

std::vector<Certificate> ReadCertificates(const std::string& pem, const std::string& field) {
  std::vector<Certificate> certificates;
  const Bio bio = Reader(pem);
  // Without a passphrase, even an empty one, OpenSSL would ask the terminal for it.
  while (X509* next = PEM_read_bio_X509_AUX(bio.get(), nullptr, nullptr, const_cast<char*>("")))
    certificates.emplace_back(next, X509_free);
  const bool at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  Require(at_end && !certificates.empty(), field + " is not a list of certificates in PEM");
  ERR_clear_error();
  return certificates;
}

void UseIdentity(SSL_CTX* context, const TlsCredentials& credentials) {
  const std::vector<Certificate> chain = ReadCertificates(credentials.cert, "cert");
  Require(SSL_CTX_use_certificate(context, chain[0].get()), "cert cannot be used");
  for (size_t i = 1; i < chain.size(); i++)
    Require(SSL_CTX_add1_chain_cert(context, chain[i].get()), "cert has a chain that cannot be used");
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(Reader(credentials.key).get(), nullptr, nullptr,
                              const_cast<char*>(credentials.passphrase.c_str())),
      EVP_PKEY_free);
  Require(key != nullptr, "key is not a private key in PEM, or its passphrase is missing or wrong");
  Require(X509_check_private_key(chain[0].get(), key.get()),
          "key is not that of the first certificate in cert");
  Require(SSL_CTX_use_PrivateKey(context, key.get()), "key cannot be used");
}

}  // namespace

std::string TakeTlsError() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return reason ? reason : "no reason given";
}

TlsContext MakeTlsContext(const TlsCredentials& credentials) {
  // OpenSSL keeps its binary interface only within a major version.
  if (OpenSSL_version_num() >> 28 != OPENSSL_VERSION_NUMBER >> 28)
    throw std::runtime_error(
        "the addon was built for another OpenSSL than this Node's; rebuild ringlane from source");
  ERR_clear_error();
  const TlsContext context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  Require(context && SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION),
          "TLS 1.3 is not available");
  // A resumed session would skip the certificates, which may have been replaced.
  SSL_CTX_set_num_tickets(context.get(), 0);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  if (!credentials.cert.empty()) UseIdentity(context.get(), credentials);
  if (credentials.ca.empty()) return context;
  for (const Certificate& issuer : ReadCertificates(credentials.ca, "ca"))
    Require(X509_STORE_add_cert(SSL_CTX_get_cert_store(context.get()), issuer.get()), "ca cannot be used");
  return context;
}

}  // namespace ringlane
