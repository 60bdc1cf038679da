import type { Handle, NativeEngine } from '../addon/addon.js';

interface SocketWatch {
  readonly bell: boolean;
  readonly onReady: () => void;
}

const ready = new Uint32Array(32);

/** The sockets that the application thread waits for itself: the bells of its rings, and those that are shaking hands. */
export class WatchedSockets {
  private readonly watches = new Map<number, SocketWatch>();
  private lastId = 0;

  constructor(private readonly native: NativeEngine) {}

  /**
   * Calls `onReady`, which must not run user code, when more has come or there is room again. What comes on a `bell` is
   * dropped. The socket stays open at least until the function returned is called.
   */
  add(socket: Handle, bell: boolean, onReady: () => void): () => void {
    do this.lastId = (this.lastId + 1) & 0x3fffffff;
    while (this.watches.has(this.lastId));
    const id = this.lastId;
    this.native.watch(id, socket, bell);
    this.watches.set(id, { bell, onReady });
    return (): void => void (this.watches.delete(id) && this.native.unwatch(id));
  }

  /** Serves some of those that are ready. Returns whether any was a bell. */
  serve(): boolean {
    let rung = false;
    for (let left = this.native.takeReady(ready); left > 0; left--) {
      const watch = this.watches.get(ready[left - 1]);
      rung ||= watch?.bell === true;
      watch?.onReady();
    }
    return rung;
  }
}
