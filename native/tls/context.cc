#include "tls/context.h"

#include <openssl/err.h>

#include <stdexcept>

namespace ringlane {

std::string TakeTlsError() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return reason ? reason : "no reason given";
}

TlsContext AdoptTlsContext(SSL_CTX* context) {
  // OpenSSL keeps its binary interface only within a major version.
  if (OpenSSL_version_num() >> 28 != OPENSSL_VERSION_NUMBER >> 28)
    throw std::runtime_error(
        "the addon was built for another OpenSSL than this Node's; rebuild ringlane from source");
  // A resumed session would skip the certificates, which may have been replaced. And Node's callback for
  // tickets uses an object that may be collected while the context lives on.
  SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_up_ref(context);
  return {context, SSL_CTX_free};
}

const TlsContext& PskContext() {
  // Never destroyed: threads can outlive static destructors.
  static const TlsContext& context = *[] {
    const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> made(SSL_CTX_new(TLS_method()), SSL_CTX_free);
    // A key that is not from an earlier session goes with SHA-256.
    if (!made || !SSL_CTX_set_min_proto_version(made.get(), TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(made.get(), "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256")) {
      throw std::runtime_error(TakeTlsError());
    }
    return new TlsContext(AdoptTlsContext(made.get()));
  }();
  return context;
}

}  // namespace ringlane
