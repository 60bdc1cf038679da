#include "tls/session.h"

#include <openssl/err.h>

#include <utility>

namespace ringlane {
namespace {

// RFC 8446, section 5.5, allows one AES-GCM key 2^24.5 records, and OpenSSL does not change it by itself.
constexpr uint32_t kRecordsPerKey = 1 << 16;

}  // namespace

// OpenSSL reads from `input_` and writes to `output_`, so that many records share one system call.
BIO_METHOD* TlsSession::Buffers() {
  static BIO_METHOD* const method = [] {
    BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "ringlane");
    BIO_meth_set_read(made, [](BIO* bio, char* target, int size) {
      std::string_view& input = static_cast<TlsSession*>(BIO_get_data(bio))->input_;
      BIO_clear_retry_flags(bio);
      if (input.empty()) {
        BIO_set_retry_read(bio);
        return -1;
      }
      const size_t taken = input.copy(target, size);
      input.remove_prefix(taken);
      return int(taken);
    });
    BIO_meth_set_write(made, [](BIO* bio, const char* bytes, int size) {
      static_cast<TlsSession*>(BIO_get_data(bio))->output_.append(bytes, size);
      return size;
    });
    BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) { return long(command == BIO_CTRL_FLUSH); });
    return made;
  }();
  return method;
}

TlsSession& TlsSession::Of(const SSL* ssl) {
  return *static_cast<TlsSession*>(BIO_get_data(SSL_get_rbio(ssl)));
}

// It is called for each certificate, from the root down, until one is refused.
int TlsSession::OnVerify(int ok, X509_STORE_CTX* store) {
  const auto* ssl =
      static_cast<SSL*>(X509_STORE_CTX_get_ex_data(store, SSL_get_ex_data_X509_STORE_CTX_idx()));
  uint8_t* der = nullptr;
  const int size = i2d_X509(X509_STORE_CTX_get_current_cert(store), &der);
  if (size > 0) Of(ssl).certificate_.assign(der, der + size);
  OPENSSL_free(der);
  return ok;
}

TlsSession::TlsSession(const TlsContext& context, const Role& role) : ssl_(SSL_new(context.get()), SSL_free) {
  BIO* bio = ssl_ ? BIO_new(Buffers()) : nullptr;
  if (!bio) throw TlsError(TakeTlsError());
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl_.get(), bio, bio);
  if (role.verifies) SSL_set_verify(ssl_.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, OnVerify);
  if (!role.servername.empty()) SSL_set_tlsext_host_name(ssl_.get(), role.servername.c_str());
  if (!role.key.empty()) UseKey(role);
  (role.listener ? SSL_set_accept_state : SSL_set_connect_state)(ssl_.get());
}

void TlsSession::UseKey(const Role& role) {
  key_ = role.key;
  if (role.listener) {
    SSL_set_psk_server_callback(ssl_.get(), [](SSL* ssl, const char*, uint8_t* key, unsigned room) {
      return unsigned(Of(ssl).key_.copy(reinterpret_cast<char*>(key), room));
    });
    return;
  }
  SSL_set_psk_client_callback(
      ssl_.get(), [](SSL* ssl, const char*, char* identity, unsigned most, uint8_t* key, unsigned room) {
        snprintf(identity, most, "ringlane");
        return unsigned(Of(ssl).key_.copy(reinterpret_cast<char*>(key), room));
      });
}

void TlsSession::Feed(std::string_view ciphertext) {
  // SSL_get_error would take an error that someone else left behind for ours.
  ERR_clear_error();
  input_ = ciphertext;
}

size_t TlsSession::Decrypt(void* target, size_t size) {
  size_t taken = 0;
  if (SSL_read_ex(ssl_.get(), target, size, &taken)) return taken;
  input_ = {};
  // After the other end's close_notify, the socket's own end follows.
  const int error = SSL_get_error(ssl_.get(), 0);
  if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_ZERO_RETURN) throw TlsError(TakeTlsError());
  return 0;
}

size_t TlsSession::Encrypt(const iovec* spans, size_t count, size_t most) {
  // Small spans are joined, so that every record but the last is full.
  char joined[kRecordBytes];
  size_t filled = 0, total = 0;
  for (const iovec* span = spans; span < spans + count; span++) {
    for (std::string_view rest(static_cast<const char*>(span->iov_base), span->iov_len);
         !rest.empty() && total < most;) {
      size_t part = kRecordBytes;
      if (filled == 0 && rest.size() >= kRecordBytes) {
        WriteRecord(rest.data(), part);
      } else {
        filled += part = rest.copy(joined + filled, kRecordBytes - filled);
        if (filled == kRecordBytes) WriteRecord(joined, std::exchange(filled, 0));
      }
      rest.remove_prefix(part);
      total += part;
    }
  }
  if (filled > 0) WriteRecord(joined, filled);
  return total;
}

void TlsSession::WriteRecord(const void* bytes, size_t size) {
  const bool keyed =
      ++records_ % kRecordsPerKey != 0 || SSL_key_update(ssl_.get(), SSL_KEY_UPDATE_NOT_REQUESTED);
  if (!keyed || SSL_write(ssl_.get(), bytes, size) <= 0) throw TlsError(TakeTlsError());
}

void TlsSession::SayClosing() {
  if (SSL_is_init_finished(ssl_.get())) SSL_shutdown(ssl_.get());
  ERR_clear_error();
}

}  // namespace ringlane
