// One TLS connection, between buffers. The application's thread has it for the handshake, and then the
// engine.
//
// A `node:tls` socket cannot be handed to another thread, so the addon makes an OpenSSL session of its own.
// JavaScript drives the handshake and checks the name. The session then goes to the engine with the socket,
// unless the two ends move to a Unix socket. The engine encrypts up to 128 KiB for each write, and decrypts a
// large message straight into its target.
#pragma once

#include <sys/uio.h>

#include <stdexcept>
#include <string_view>

#include "tls/context.h"

namespace ringlane {

struct TlsError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class TlsSession {
 public:
  // The most plaintext in one record.
  static constexpr size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;

  struct Role {
    bool listener;
    // Whether the other end must show a certificate that the context trusts. The application checks its name.
    bool verifies;
    std::string servername;
    // The pre-shared key, or nothing.
    std::string key{};
  };

  TlsSession(const TlsContext& context, const Role& role);
  TlsSession(const TlsSession&) = delete;

  // Borrows what has come from the socket, until Decrypt has returned 0 or thrown.
  void Feed(std::string_view ciphertext);
  // Also advances the handshake. After 0, nothing waits in the session but a part of a record.
  size_t Decrypt(void* target, size_t size);
  // Takes about `most` bytes of the spans at the most, and returns how many.
  size_t Encrypt(const iovec* spans, size_t count, size_t most);
  void SayClosing();
  // What is due on the socket. The caller erases what it has sent.
  std::string& output() { return output_; }

  const SSL* ssl() const { return ssl_.get(); }
  // In DER: the other end's certificate, or the one in its chain that was refused.
  const std::string& certificate() const { return certificate_; }

 private:
  static BIO_METHOD* Buffers();
  static int OnVerify(int ok, X509_STORE_CTX* store);
  static TlsSession& Of(const SSL* ssl);
  void UseKey(const Role& role);
  void WriteRecord(const void* bytes, size_t size);

  std::string_view input_;
  std::string output_;
  std::string certificate_;
  std::string key_;
  uint32_t records_ = 0;
  std::unique_ptr<SSL, decltype(&SSL_free)> ssl_;
};

}  // namespace ringlane
