// The addon's types. native/binding has the other side.
import type { Attempt, ElementType, Operator } from '../protocol/board-layout.js';
import type { BulkEnd, Wake } from '../protocol/engine-layout.js';
import { loadAddon } from './loader.js';

declare const native: unique symbol;
/** Holds something of the addon's until it is released or collected, or its thread ends. */
export interface Handle {
  readonly [native]: true;
}

/** `fd` is valid for as long as `handle` is. */
export interface Descriptor {
  readonly handle: Handle;
  readonly fd: number;
}

/** See Segment. `fd` is -1 if it has no file to pass on. */
export interface NativeSegment extends Descriptor {
  readonly size: number;
}

/** One thread's hold on an engine. */
export interface NativeEngine {
  readonly id: number;
  /** Takes StepFlag bits and returns StepResult bits. It never blocks. */
  step(flags: number): number;
  /** Takes the one schedule of a board, unless it refuses, and waits a little for the other ranks: see patience.h. */
  attend(board: number, schedule: number): Attempt;
  /** The same for a plan. In place of Refused, which is certain for board 0, it returns the schedule that it has made. */
  repeat(board: number, plan: Handle, input: unknown, output: unknown): Attempt | number;
  /** Like a Bulk command for up to PACKET_BYTES, which it does not borrow. It returns false unless the link's socket has room. */
  writeThrough(link: number, bytes: Uint8Array, slot: number, end: BulkEnd): boolean;
  /** Makes the other thread's event loop call its `onWake`. */
  ringOther(): void;
  /** Blocks until the other thread rings, a watched socket is ready, or with `events` the engine has work. Returns whether any did. */
  wait(milliseconds: number, events: boolean): boolean;
  /** Leaves a Parcel for the engine, and releases the handle. */
  give(link: number, parcel: number, handle: Handle): void;
  /** What the engine has mapped for a link. Each is given once. */
  takeMapped(link: number, segment: number): NativeSegment | undefined;
  dropMapped(link: number): void;
  /** See WatchedSockets. */
  watch(id: number, socket: Handle, bell: boolean): void;
  unwatch(id: number): void;
  /** Writes the ids of up to 32 sockets that are ready, and returns how many. */
  takeReady(ids: Uint32Array): number;
  keepAlive(keep: boolean): void;
  /** Ends the engine for both threads. Borrowed memory is free once it returns. */
  close(): void;
}

/** One timer of a thread's event loop, and one call after its next poll. */
export interface NativeAlarm {
  /** In place of the time that was set before. */
  set(milliseconds: number): void;
  keepAlive(keep: boolean): void;
  requestTurn(): void;
}

export interface NativeTlsState {
  readonly established: boolean;
  /** Whether both ends have proved a pre-shared key. */
  readonly keyed: boolean;
  readonly protocol: string;
  readonly cipher: string;
  /** In DER, or empty: the other end's, or the one in its chain that was refused. */
  readonly certificate: Buffer;
  /** Why it was, in OpenSSL's words, or ''. */
  readonly refusal: string;
}

/** What these throw has OpenSSL's reason as its message. */
export interface NativeTlsSession {
  /** Also advances the handshake. */
  decrypt(ciphertext: Buffer): Buffer;
  encrypt(plaintext: Buffer): void;
  sayClosing(): void;
  /** What the calls above have made for the socket. */
  takeOutput(): Buffer;
  describe(): NativeTlsState;
  /** Gives up the session, for an engine to have. */
  release(): Handle;
  free(): void;
}

export interface NativeTlsContext {
  open(listener: boolean, verifies: boolean, servername: string): NativeTlsSession;
}

type OnWake = (wake: Wake) => void;

/** Sockets that this thread uses itself. None of these blocks, and their errors have a `code`, like those of `net`. */
interface SocketCalls {
  /** A copy of a descriptor of Node's. */
  adoptSocket(fd: number): Descriptor;
  /** `name` is a path, or starts with a zero byte. */
  connectUnix(name: string): Descriptor;
  listenUnix(name: string): Descriptor;
  /** The same, for `server.listen({ fd })` to own. */
  listenForNode(name: string): number;
  accept(listener: Handle): Descriptor | undefined;
  /** The second is only for passing on. */
  socketPair(): [Descriptor, Descriptor];
  /** A bell that wakes every process which holds it. */
  loopSocket(): Descriptor;
  /** Undefined if nothing has come, and empty at the end. */
  receive(socket: Handle): Buffer | undefined;
  /** Returns how many bytes have left. The descriptors leave with the first. */
  transmit(socket: Handle, bytes: Uint8Array, ...descriptors: number[]): number;
  endWriting(socket: Handle): void;
  /** Until then, those that arrive are dropped. */
  expectDescriptors(socket: Handle): void;
  /** These two take the oldest descriptor that has arrived, and throw unless it is of that kind. */
  takeSocket(socket: Handle, loop: boolean): Descriptor;
  takeSegment(socket: Handle, privately?: boolean, keepFile?: boolean): NativeSegment;
  /** What the kernel says of the other end: -1 and 0 where it does not. */
  credentialsOf(socket: Handle): { uid: number; pid: number };
  ring(bell: Handle): void;
  /** Undefined while another has the lock. */
  lockFolder(path: string): Handle | undefined;
}

export interface Addon extends SocketCalls {
  /** Doing so again is harmless. */
  release(handle: Handle): void;
  createEngine(memory: Uint8Array, ringSize: number, onWake: OnWake, assist: boolean, spinMicros: number): NativeEngine;
  joinEngine(memory: Uint8Array, id: number, onWake: OnWake): NativeEngine;
  /** The function that writes CLOCK_BOOTTIME there, in milliseconds. The caller keeps the array alive. */
  clockInto(time: Float64Array): () => void;
  /** `onTime` is called again, with the same time, for as long as it returns true. */
  createAlarm(onTime: (now: number) => boolean, onTurn: () => void): NativeAlarm;
  throwUncaught(error: unknown): void;
  /** Takes over what `tls.createSecureContext` has made. */
  createTlsContext(secureContext: object): NativeTlsContext;
  openPskSession(listener: boolean, key: Uint8Array): NativeTlsSession;
  loadUcx(file: string): { version: string; path: string };
  describeUcx(settings: string): string;
  /** UCX's own manual, which names each setting with its `UCX_` prefix. */
  describeUcxSettings(): string;
  /** See allocatePages. */
  allocatePages(size: number, exposable: boolean): SharedArrayBuffer;
  isExposable(bytes: Uint8Array): boolean;
  /** Once a region is closed, puts its memory beyond the reach of any peer that may still have it mapped. */
  reclaim(bytes: Uint8Array, token: Uint8Array): Promise<void> | undefined;
  /** Undefined if the process has no descriptor to spare for it. No other process can change one that is `sealed`. */
  createSegment(size: number, forLoans: boolean, sealed: boolean): NativeSegment | undefined;
  /** Only one that is `counted` brings a collection nearer by its size. */
  view(segment: Handle, offset: number, length: number, counted: boolean): ArrayBuffer;
  /** For the segment of a peer's region. Undefined if that is no longer attached. */
  viewRegion(segment: Handle): SharedArrayBuffer | undefined;
  written(segment: Handle, length: number): boolean;
  revert(segment: Handle, length: number): void;
  fileOf(segment: Handle): Handle;
  closeFile(segment: Handle): void;
  discard(segment: Handle, offset: number, length: number): void;
  retire(segment: Handle): void;
  /** Another ArrayBuffer over the same bytes, which is locked. */
  alias(bytes: Uint8Array): ArrayBuffer;
  /** From now on only `detach` can take its memory away. */
  lock(memory: ArrayBuffer): void;
  detach(memory: ArrayBufferLike): void;
  /** For a large copy, which at some addresses is several times quicker than Node's: see move.h. */
  copy(target: Uint8Array, at: number, source: Uint8Array): void;
  /** Past the caches. */
  streamingCopy(target: Uint8Array, at: number, source: Uint8Array): void;
  addressOf(bytes: Uint8Array): number;
  descriptorLimit(): number;
  /** How much more an RDMA device may lock, or Infinity. */
  lockableBytes(): number;
  adviseHugePages(bytes: Uint8Array): void;
  /** The kernel kills the process as soon as the other end of this socket closes. Nothing may be sent on it. */
  killOnHangup(fd: number, pid: number): void;
  /** Once it is let go, it reaps a child that Node has not. */
  reaperOf(pid: number): Handle;
  pinThread(cpu: number): void;
  yieldCpu(): void;
  /** Calls `listener` whenever this thread's event loop is about to end. It must start no work. */
  watchLoopEnd(listener: () => void): void;
  collectGarbage(): void;
  /** A segment whose file has this name. Without a descriptor to spare, it is private. */
  createCounters(size: number, name: string): NativeSegment;
  /** Watches this thread, and reports to those counters and engines, until the function returned is called. */
  startWatchdog(counters: Handle, ...engines: number[]): () => void;
  combine(type: ElementType, operator: Operator, out: Uint8Array, left: Uint8Array, right: Uint8Array): void;
  /** Copies `count` steps from the address `steps`, and pins the buffers. The result must go into a Run command. */
  makeSchedule(
    signature: string,
    steps: number,
    count: number,
    buffers: readonly Uint8Array[],
    type: ElementType,
    operator: Operator,
  ): number;
  /** Takes such a schedule, and lets go of its buffers: see plan.h. */
  makePlan(schedule: number, inputs: number, inPlace: boolean, sample: unknown): Handle;
}

let loaded: Addon | undefined;

export function addon(): Addon {
  loaded ??= loadAddon() as Addon;
  return loaded;
}
