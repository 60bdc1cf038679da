// Keys, issuers and ciphers, as node:tls has set them up in the OpenSSL that Node exports to its addons.
#pragma once

#include <openssl/ssl.h>

#include <memory>
#include <string>

namespace ringlane {

using TlsContext = std::shared_ptr<SSL_CTX>;

// Takes a share in a context of Node's, which no socket of Node's may use.
TlsContext AdoptTlsContext(SSL_CTX* context);

// One for sessions that have a pre-shared key, and no certificates.
const TlsContext& PskContext();

// OpenSSL's words for this thread's latest failure. It empties the queue of errors, which Node reads too.
std::string TakeTlsError();

}  // namespace ringlane
