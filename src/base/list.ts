export interface Node<T> {
  readonly value: T;
  previous: Node<T> | undefined;
  next: Node<T> | undefined;
}

/** A queue from which any entry can be removed in constant time. */
export class List<T> {
  head: Node<T> | undefined = undefined;
  size = 0;
  tail: Node<T> | undefined = undefined;

  get first(): T | undefined {
    return this.head?.value;
  }

  push(value: T): Node<T> {
    const node: Node<T> = { value, previous: this.tail, next: undefined };
    if (this.tail) this.tail.next = node;
    else this.head = node;
    this.tail = node;
    this.size++;
    return node;
  }

  unshift(value: T): Node<T> {
    const node: Node<T> = { value, previous: undefined, next: this.head };
    if (this.head) this.head.previous = node;
    else this.tail = node;
    this.head = node;
    this.size++;
    return node;
  }

  /** Whether a node that was pushed here has not been removed. */
  has(node: Node<T>): boolean {
    return node.previous !== undefined || this.head === node;
  }

  remove(node: Node<T>): void {
    if (!this.has(node)) return;
    if (node.previous) node.previous.next = node.next;
    else this.head = node.next;
    if (node.next) node.next.previous = node.previous;
    else this.tail = node.previous;
    node.previous = node.next = undefined;
    this.size--;
  }

  shift(): T | undefined {
    const node = this.head;
    if (node) this.remove(node);
    return node?.value;
  }

  *[Symbol.iterator](): Generator<T> {
    for (let node = this.head; node; node = node.next) yield node.value;
  }

  /** Removes each entry as it yields it. */
  *drain(): Generator<T> {
    while (this.head) yield this.shift() as T;
  }
}
