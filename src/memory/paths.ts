/** How the bytes of one connection's large messages have travelled. -0 makes each a double from the start. */
export class PathCounts {
  eager = -0;
  rendezvous = -0;
  /** Each copy that this end has made counts. */
  copied = -0;
  registrations = 0;
}
