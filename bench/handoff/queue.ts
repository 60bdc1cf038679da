// A way to get a 32-byte descriptor to another thread and back. The first word of one is its number.
export const DESCRIPTOR_WORDS = 8;

export interface Queue {
  submit(number: number): void;
}

/** `onEcho` is called on the application thread, from its event loop, for each descriptor that comes back. */
export type Start = (onEcho: (number: number) => void, variant: string | undefined) => Promise<Queue>;
