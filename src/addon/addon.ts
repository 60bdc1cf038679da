// The addon's types. native/binding has the other side.
import type { Attempt, ElementType, Operator } from '../protocol/board-layout.js';
import type { Wake } from '../protocol/engine-layout.js';
import { loadAddon } from './loader.js';

/** See Mapping. */
export interface NativeMapping {
  readonly size: number;
  readonly key: Buffer;
  readonly handle: unknown;
}

/** One thread's hold on an engine. */
export interface NativeEngine {
  readonly id: number;
  /** The pipe through which peers wake this engine's readers. */
  readonly peerBell: number;
  /** Takes StepFlag bits and returns StepResult bits. It never blocks. */
  step(flags: number): number;
  /** Advances a board that has no other schedule. It first takes `schedule`, unless that is 0 or it refuses. */
  trySchedule(board: number, schedule: number): Attempt;
  /** Makes the other thread's event loop call its `onWake`. */
  ringOther(): void;
  /** Blocks until the other thread or a peer rings. Returns whether one did. */
  wait(milliseconds: number): boolean;
  /** What the engine has mapped for a link. Each is given once. */
  takeMapping(link: number, segment: number): NativeMapping | undefined;
  dropMappings(link: number): void;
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
  /** Gives up the session. The result must go into an Attach command. */
  release(): number;
  free(): void;
}

export interface NativeTlsContext {
  open(listener: boolean, verifies: boolean, servername: string): NativeTlsSession;
}

type OnWake = (wake: Wake) => void;

export interface Addon {
  readonly layout: Record<string, number | Record<string, number | string>>;
  createEngine(memory: Uint8Array, ringSize: number, onWake: OnWake, assist: boolean): NativeEngine;
  joinEngine(memory: Uint8Array, id: number, onWake: OnWake): NativeEngine;
  /** CLOCK_BOOTTIME, in milliseconds. */
  now(): number;
  /** `onTime` is called again, with the same time, for as long as it returns true. */
  createAlarm(onTime: (now: number) => boolean, onTurn: () => void): NativeAlarm;
  throwUncaught(error: unknown): void;
  /** Takes over what `tls.createSecureContext` has made. */
  createTlsContext(secureContext: object): NativeTlsContext;
  loadUcx(file: string): { version: string; path: string };
  describeUcx(settings: string): string;
  /** UCX's own manual, which names each setting with its `UCX_` prefix. */
  describeUcxSettings(): string;
  /** See allocatePages. */
  allocatePages(size: number, exposable: boolean): SharedArrayBuffer;
  isExposable(bytes: Uint8Array): boolean;
  /** Zeroed memory that links with these UCX settings can map. */
  allocate(settings: string, size: number): NativeMapping;
  /** The same, on the thread pool. */
  allocateLater(settings: string, size: number): Promise<NativeMapping>;
  view(handle: unknown, offset: number, length: number): ArrayBuffer;
  /** Another ArrayBuffer over the same bytes, which is locked. */
  alias(bytes: Uint8Array): ArrayBuffer;
  /** From now on only `detach` can take its memory away. */
  lock(memory: ArrayBuffer): void;
  detach(memory: ArrayBufferLike): void;
  unregister(handle: unknown): void;
  retire(handle: unknown): void;
  /** Past the caches. */
  streamingCopy(target: Uint8Array, at: number, source: Uint8Array): void;
  ringPeer(bell: number): void;
  addressOf(bytes: Uint8Array): number;
  /** The copy is close-on-exec. */
  duplicate(fd: number): number;
  /** The owner of a connection's other end, or -1 if that is not on this host. */
  peerUid(fd: number): number;
  descriptorLimit(): number;
  /** How much more an RDMA device may lock, or Infinity. */
  lockableBytes(): number;
  adviseHugePages(bytes: Uint8Array): void;
  pinThread(cpu: number): void;
  yieldCpu(): void;
  /** Calls `listener` whenever this thread's event loop is about to end. It must start no work. */
  watchLoopEnd(listener: () => void): void;
  collectGarbage(): void;
  combine(type: ElementType, operator: Operator, out: Uint8Array, left: Uint8Array, right: Uint8Array): void;
  /** Copies `count` steps from the address `steps`, and pins the buffers. The result must go into a Run command. */
  makeSchedule(
    signature: string,
    steps: number,
    count: number,
    ...data: [] | [buffers: readonly Uint8Array[], type: ElementType, operator: Operator]
  ): number;
  /** These two return a descriptor: of an empty file in memory, and of a pipe's reading end. */
  createMemoryFile(): number;
  createPipe(): number;
  /** Maps the start of a file that a process of this user has open. */
  mapFile(pid: number, fd: number, inode: number, size: number): NativeMapping;
}

let loaded: Addon | undefined;

export function addon(): Addon {
  loaded ??= loadAddon() as Addon;
  return loaded;
}
