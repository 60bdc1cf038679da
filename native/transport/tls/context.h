// Keys and certificates, in the OpenSSL that Node exports to its addons.
#pragma once

#include <openssl/ssl.h>

#include <memory>
#include <string>

namespace ringlane {

// All in PEM. Empty if not given.
struct TlsCredentials {
  std::string key, passphrase, cert, ca;
};

using TlsContext = std::shared_ptr<SSL_CTX>;

// For TLS 1.3 alone, as either end. What it throws names the field at fault.
TlsContext MakeTlsContext(const TlsCredentials& credentials);

// OpenSSL's words for this thread's latest failure. It empties the queue of errors, which Node reads too.
std::string TakeTlsError();

}  // namespace ringlane
