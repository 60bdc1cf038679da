// A TLS session while JavaScript has it, for the handshake.
#include <dlfcn.h>
#include <v8-isolate.h>

#include "binding/binding.h"
#include "tls/session.h"

namespace ringlane {
namespace {

Napi::Value BufferOf(Napi::Env env, std::string_view bytes) {
  return Napi::Buffer<char>::Copy(env, bytes.data(), bytes.size());
}

Napi::Value Decrypt(TlsSession& session, const Napi::CallbackInfo& call) {
  const auto ciphertext = call[0].As<Napi::Buffer<char>>();
  session.Feed({ciphertext.Data(), ciphertext.Length()});
  std::string plaintext;
  char record[TlsSession::kRecordBytes];
  while (const size_t size = session.Decrypt(record, sizeof record)) plaintext.append(record, size);
  return BufferOf(call.Env(), plaintext);
}

Napi::Value Encrypt(TlsSession& session, const Napi::CallbackInfo& call) {
  const auto plaintext = call[0].As<Napi::Buffer<char>>();
  const iovec span{plaintext.Data(), plaintext.Length()};
  return Napi::Number::New(call.Env(), session.Encrypt(&span, 1, SIZE_MAX));
}

Napi::Value SayClosing(TlsSession& session, const Napi::CallbackInfo& call) {
  session.SayClosing();
  return call.Env().Undefined();
}

Napi::Value TakeOutput(TlsSession& session, const Napi::CallbackInfo& call) {
  return BufferOf(call.Env(), std::exchange(session.output(), {}));
}

Napi::Value DescribeSession(TlsSession& session, const Napi::CallbackInfo& call) {
  const long verdict = SSL_get_verify_result(session.ssl());
  Napi::Object state = Napi::Object::New(call.Env());
  state["established"] = bool(SSL_is_init_finished(session.ssl()));
  state["keyed"] = bool(SSL_session_reused(session.ssl()));
  state["protocol"] = SSL_get_version(session.ssl());
  state["cipher"] = SSL_get_cipher_name(session.ssl());
  state["certificate"] = BufferOf(call.Env(), session.certificate());
  state["refusal"] = verdict == X509_V_OK ? "" : X509_verify_cert_error_string(verdict);
  return state;
}

Napi::Object WrapSession(Napi::Env env, const TlsContext& context, const TlsSession::Role& role) {
  const auto held =
      std::make_shared<std::unique_ptr<TlsSession>>(std::make_unique<TlsSession>(context, role));
  Napi::Object object = Napi::Object::New(env);
  const auto add = [&](const char* name, Napi::Value (*method)(TlsSession&, const Napi::CallbackInfo&)) {
    object[name] = Napi::Function::New(env, [held, method](const Napi::CallbackInfo& call) {
      if (!*held) throw std::logic_error("the TLS session has ended");
      return method(**held, call);
    });
  };
  add("decrypt", Decrypt);
  add("encrypt", Encrypt);
  add("sayClosing", SayClosing);
  add("takeOutput", TakeOutput);
  add("describe", DescribeSession);
  object["release"] = Napi::Function::New(env, [held](const Napi::CallbackInfo& call) {
    return Hold(call.Env(), std::shared_ptr<TlsSession>(std::move(*held)));
  });
  object["free"] = Napi::Function::New(env, [held](const Napi::CallbackInfo&) { held->reset(); });
  return object;
}

// What tls.createSecureContext made. Newer Nodes have node::crypto::GetSSLCtx for this. The older ones have a
// property, which only v8::External::Value can read. No Node need have both, so they are looked up by name.
SSL_CTX* ContextOf(Napi::Object secure) {
  using GetSslCtx = SSL_CTX* (*)(v8::Local<v8::Context>, napi_value);
  using ExternalValue = SSL_CTX* (*)(napi_value);
  if (void* get =
          dlsym(RTLD_DEFAULT, "_ZN4node6crypto9GetSSLCtxEN2v85LocalINS1_7ContextEEENS2_INS1_5ValueEEE"))
    return reinterpret_cast<GetSslCtx>(get)(v8::Isolate::GetCurrent()->GetCurrentContext(), secure);
  void* read = dlsym(RTLD_DEFAULT, "_ZNK2v88External5ValueEv");
  const Napi::Value external = secure.Get("context").ToObject().Get("_external");
  return read && external.IsExternal() ? reinterpret_cast<ExternalValue>(read)(external) : nullptr;
}

Napi::Object CreateTlsContext(const Napi::CallbackInfo& call) {
  SSL_CTX* made = ContextOf(call[0].ToObject());
  if (!made) throw std::runtime_error("this Node does not let addons use its TLS contexts");
  const TlsContext context = AdoptTlsContext(made);
  Napi::Object object = Napi::Object::New(call.Env());
  object["open"] = Napi::Function::New(call.Env(), [context](const Napi::CallbackInfo& call) {
    return WrapSession(call.Env(), context, {call[0].ToBoolean(), call[1].ToBoolean(), Text(call[2])});
  });
  return object;
}

}  // namespace

void ExportTls(Napi::Env env, Napi::Object exports) {
  exports["createTlsContext"] = Napi::Function::New(env, CreateTlsContext);
  Define(exports, "openPskSession", [](const Napi::CallbackInfo& call) {
    return WrapSession(call.Env(), PskContext(),
                       {call[0].ToBoolean(), false, "", std::string(Bytes(call[1]))});
  });
}

}  // namespace ringlane
