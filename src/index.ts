export type { Data } from './base/bytes.js';
export { type ErrorCode, RinglaneError } from './base/errors.js';
export type { Parts } from './base/gather.js';
export type { RuntimeOptions } from './base/options.js';
export type { TlsOptions } from './base/tls-options.js';
export type { Balance } from './client/backends.js';
export type { Addresses } from './client/resolver.js';
export type { Client, ClientOptions, ClientState, ClientStats } from './client.js';
export type { Items } from './connection/item-reader.js';
export type { LinkStats, Traffic } from './connection/stats.js';
export type { PeerInfo } from './connection/terms.js';
export type { CallEvent, HandlerEndEvent, HandlerStartEvent, PeerCloseEvent, PeerOpenEvent } from './events.js';
export type { JoinOptions } from './group/bootstrap/plan.js';
export type { Algorithm } from './group/collective/choice.js';
export type { NumericArray } from './group/collective/elements.js';
export type { Operation, Reducer } from './group/collective/operands.js';
export type { CollectiveOptions } from './group/communicator/deadline.js';
export type { ShrinkOptions } from './group/communicator/subgroups.js';
export type { Group, GroupMessage, GroupMessageInfo, SplitOptions } from './group/group.js';
export type { GroupStats } from './group/stats.js';
export type {
  CallContext,
  CallHandler,
  Implementation,
  IncomingCall,
  Interceptor,
  OutgoingCall,
  StreamHandler,
} from './handling.js';
export type { Listener } from './listener.js';
export type { BorrowedMessage, Loan } from './memory/loan.js';
export type {
  Blocking,
  HandlerOptions,
  LoanOptions,
  MessageInfo,
  ProbeOptions,
  RecvOptions,
  SendOptions,
} from './messaging/options.js';
export type { Message } from './messaging/reading.js';
export type { MessageHandler } from './messaging/subscription.js';
export type { Peer, PeerStats } from './peer.js';
export type { AccessOptions } from './remote/attacher.js';
export type { ExposeOptions, Region } from './remote/region.js';
export type { RemoteRegion } from './remote/remote-region.js';
export type { CallInput, CallOptions } from './rpc/call.js';
export type { ClientCallOptions } from './rpc/calls.js';
export type { Meta } from './rpc/envelope.js';
export type { HandleOptions, StreamHandleOptions } from './rpc/handlers.js';
export type { Result } from './rpc/interceptors.js';
export type { ModuleHandler, PoolStats } from './rpc/pool.js';
export type { Streamed } from './rpc/source.js';
export { type ConnectOptions, createRuntime, type Runtime } from './runtime.js';
export type { Codec } from './service/codec.js';
export type { ServiceProxy } from './service/proxy.js';
export type { ServeOptions } from './service/serve.js';
export { defineService, type Service, type ServiceOptions } from './service/service.js';
export type { Stats, ThreadStats } from './stats.js';
export type { Subscription, TopicItem } from './topic/subscriptions.js';
export type { Overflow, SubscribeOptions } from './topic/terms.js';
export type { DrainOptions, Key, PublishOptions, Topic, TopicStats } from './topic/topic.js';
export type { TransportName as Transport } from './transport/setup/offer.js';
export type { TlsInfo } from './transport/setup/tls-session.js';
export type { Fill } from './transport/transport.js';
