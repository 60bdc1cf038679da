// The steps of the handshake by which two ends on one host come to share memory: first a socket that passes descriptors, and
// then, for a ring link, the rings. The ends take turns, so both know when a step has failed, and can go on without it.
import { addon, type Descriptor, type Handle } from '../addon/addon.js';
import { messageOf } from '../base/errors.js';
import { RingPair, type RingSizes } from '../link/ring-pair.js';
import { Segment } from '../memory/segment.js';
import type { Role } from './handshake.js';
import type { HandshakeSocket } from './handshake-socket.js';
import { attend, Meeting } from './unix/meeting.js';

/** Says why a step failed, and at which end. */
export class Obstacle extends Error {}

/** What a step tells the other end. */
interface Said {
  readonly fields?: object;
  readonly passed?: readonly Pick<Descriptor, 'fd'>[];
}

/** Each of its methods throws an Obstacle if that step cannot be taken. Call `close` afterwards. */
export class SharingSteps {
  private readonly handles = new Set<Handle>();
  private readonly cleanups = new Set<() => void>();

  constructor(
    private readonly handshake: HandshakeSocket,
    private readonly role: Role,
  ) {}

  /** From a path. What looked like the listener may be a forward, which drops the descriptor. */
  async passSocket(): Promise<void> {
    const { handshake } = this;
    let socket!: Handle;
    await this.turn('listener', () => {
      const [own, other] = addon().socketPair();
      socket = this.own(own.handle);
      this.own(other.handle);
      return { passed: [other] };
    });
    await this.turn('dialler', () => {
      socket = this.own(addon().takeSocket(handshake.socket, false).handle);
    });
    await this.moveTo(socket);
  }

  /** From TCP. */
  async findSocket(): Promise<void> {
    let meeting!: Meeting;
    let socket: Handle | undefined;
    const invitation = await this.turn('listener', () => {
      meeting = new Meeting();
      this.cleanups.add(() => meeting.close());
      return { fields: meeting.invitation };
    });
    await this.turn('dialler', () => {
      socket = this.own(attend(invitation));
    });
    await this.turn('listener', () => {
      [socket] = meeting.guests();
      if (!socket) throw new Error("the peer's Unix socket did not come (is ulimit -n too low?)");
      this.own(socket);
    });
    await this.moveTo(socket as Handle);
  }

  async makeRings(sizes: RingSizes): Promise<RingPair> {
    const bytes = RingPair.bytesFor(sizes);
    let rings!: RingPair;
    let segment!: Segment;
    const discard = (): void => segment?.end();
    let bell!: Handle;
    this.cleanups.add(discard);
    await this.turn('listener', () => {
      segment = Segment.create(bytes);
      const [own, other] = addon().socketPair();
      bell = this.own(own.handle);
      this.own(other.handle);
      rings = new RingPair(segment, bell, sizes, false);
      return { passed: [other, segment] };
    });
    await this.turn('dialler', () => {
      bell = this.own(addon().takeSocket(this.handshake.socket, false).handle);
      segment = Segment.receive(this.handshake.socket, bytes);
      rings = new RingPair(segment, bell, sizes, true);
    });
    segment.closeFile();
    this.cleanups.delete(discard);
    this.handles.delete(bell);
    return rings;
  }

  /** Lets go of all that the steps have made and not handed on. */
  close(): void {
    for (const cleanup of this.cleanups) cleanup();
    for (const handle of this.handles) addon().release(handle);
  }

  private own(handle: Handle): Handle {
    this.handles.add(handle);
    return handle;
  }

  private async moveTo(socket: Handle): Promise<void> {
    await this.handshake.flushed();
    this.handshake.moveTo(socket);
    this.handles.delete(socket);
  }

  /** One end takes the step. The other resolves to its fields. */
  private async turn(whose: Role, step: () => Said | undefined): Promise<Record<string, unknown>> {
    const { handshake } = this;
    if (whose !== this.role) {
      const heard = await handshake.read();
      if (heard.problem) throw new Obstacle(`at the peer, ${String(heard.problem).slice(0, 500)}`);
      return heard;
    }
    try {
      const { fields = {}, passed = [] } = step() ?? {};
      handshake.send(
        fields,
        passed.map(({ fd }) => fd),
      );
      return {};
    } catch (error) {
      handshake.send({ problem: messageOf(error) });
      throw new Obstacle(`here, ${messageOf(error)}`);
    }
  }
}
