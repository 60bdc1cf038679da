export type { Data } from './base/bytes.js';
export { type ErrorCode, RinglaneError } from './base/errors.js';
export type { Parts } from './base/gather.js';
export type { RuntimeOptions } from './base/options.js';
export type { TlsOptions } from './base/tls-options.js';
export type { CallInput, CallOptions, SyncCallOptions } from './calls/call.js';
export type { ClientCallOptions, ClientSyncCallOptions } from './calls/call-maker.js';
export type { Meta } from './calls/envelope.js';
export type { PoolStats } from './calls/handler-pool.js';
export type { HandleOptions, StreamHandleOptions } from './calls/handlers.js';
export type { Result } from './calls/interceptors.js';
export type { Streamed } from './calls/item-source.js';
export type { ModuleHandler } from './calls/pool-settings.js';
export type { Items } from './channel/item-reader.js';
export type { LinkStats, Traffic } from './channel/stats.js';
export type { PeerInfo, TlsInfo, TransportName as Transport } from './channel/terms.js';
export type { Balance } from './client/backends.js';
export type { Addresses } from './client/resolver.js';
export type { Client, ClientOptions, ClientState, ClientStats } from './client.js';
export type { CallEvent, HandlerEndEvent, HandlerStartEvent, PeerCloseEvent, PeerOpenEvent } from './events.js';
export type { JoinOptions } from './group/bootstrap/plan.js';
export type { Algorithm } from './group/collective/choice.js';
export type { NumericArray } from './group/collective/elements.js';
export type { Operation, Reducer } from './group/collective/operands.js';
export type { CollectiveOptions } from './group/communicator/limits.js';
export type { ShrinkOptions } from './group/communicator/subgroups.js';
export type { Group, GroupMessage, GroupMessageInfo, SplitOptions } from './group/group.js';
export type { GroupStats } from './group/stats.js';
export type {
  BorrowingStreamHandler,
  CallContext,
  CallHandler,
  Implementation,
  IncomingCall,
  Interceptor,
  OutgoingCall,
  StreamHandler,
  WorkerContext,
  WorkerSetup,
} from './handling.js';
export type { Fill } from './link/transport.js';
export type { Listener } from './listener.js';
export type { Holding, LoanStats } from './memory/holdings.js';
export type { BorrowedMessage, Borrowing, Loan } from './memory/loan.js';
export type { LoanOptions } from './memory/pool.js';
export type { MessageHandler } from './messages/handler.js';
export type {
  Blocking,
  HandlerOptions,
  MessageInfo,
  ProbeOptions,
  RecvOptions,
  SendOptions,
} from './messages/options.js';
export type { Message } from './messages/reading.js';
export type { Peer, PeerStats } from './peer.js';
export type { AccessOptions } from './regions/attacher.js';
export type { ExposeOptions, Region } from './regions/region.js';
export type { RemoteRegion } from './regions/remote-region.js';
export { type ConnectOptions, createRuntime, type Runtime } from './runtime.js';
export type { Codec } from './services/codec.js';
export type { ServiceProxy } from './services/proxy.js';
export type { Schema, SchemaIssue } from './services/schema.js';
export type { ServeOptions } from './services/serve.js';
export {
  type CallerMethods,
  defineService,
  type MethodList,
  type SchemaMethods,
  type Service,
  type ServiceOptions,
} from './services/service.js';
export type { Stats, ThreadStats } from './stats.js';
export type { BorrowedItem, Subscription, TopicItem } from './topics/outgoing-subscriptions.js';
export type { Overflow, SubscribeOptions } from './topics/terms.js';
export type { DrainOptions, Key, PublishOptions, Topic, TopicOptions, TopicStats } from './topics/topic.js';
export { isWorker } from './workers/identity.js';
export type { SpawnOptions } from './workers/options.js';
